"""Validating the settings in params.yaml against the rule and the objective that they name."""

from updatenet.pipeline.params import OBJECTIVE_KEYS, Params
from updatenet.pipeline.tracking import (
    create_configured_objective,
    create_configured_rule,
    load_configured_tracker,
    resolve_configured_class,
    resolve_configured_kind,
    resolve_configured_objective,
)
from updatenet.rules import create_rule
from updatenet.rules.registry import get_kind, list_rule_settings
from updatenet.support.errors import UpdateNetError
from updatenet.support.settings import list_fields
from updatenet.trackers import SiameseTracker


def list_unread_settings(params: Params, tracker: SiameseTracker | None = None) -> list[str]:
    """Return the dotted keys that are set, but that neither the rule nor the objective reads.

    Args:
        tracker: by default, the one that `params` names is loaded.
    """
    tracker = tracker or load_configured_tracker(params)
    config = params.rule.get_config()
    rule_keys = list_rule_settings(resolve_configured_class(params, tracker))
    accepted = {key: value for key, value in config.items() if key in rule_keys}
    rule = create_rule(resolve_configured_kind(params, tracker), tracker.spec, **accepted)
    objective_keys = list_fields(resolve_configured_objective(params, rule).Config)
    unread = set(params.get_objective_config()) - set(objective_keys)
    return [f"rule.{key}" for key in config if key not in accepted] + [
        key for key in OBJECTIVE_KEYS if key.partition(".")[2] in unread
    ]


def validate_rule_settings(params: Params, tracker: SiameseTracker | None = None) -> None:
    """Raise UpdateNetError unless the rule can be trained with the objective and the settings.

    Args:
        tracker: by default, the one that `params` names is loaded.
    """
    tracker = tracker or load_configured_tracker(params)
    try:
        unread = list_unread_settings(params, tracker)
        kind = get_kind(resolve_configured_class(params, tracker))
        if unread:
            raise UpdateNetError(
                f"{', '.join(unread)}: not read by the rule {kind} or its objective; "
                "leave the value empty, or change rule.kind or train.objective"
            )
        rule = create_configured_rule(params, tracker)
        if not list(rule.parameters()):
            raise UpdateNetError(
                f"rule.kind: {kind} has no parameters to train; score it with `updatenet evaluate`"
            )
        objective = create_configured_objective(params, rule)
        if requirement := objective.get_unmet_requirement(tracker.spec):
            raise UpdateNetError(
                f"the objective {type(objective).__name__} needs {requirement}; "
                "set train.objective to template"
            )
        objective.select_arrays(rule, tracker)  # runs the rule once, which validates its state
    except UpdateNetError as error:
        raise UpdateNetError(f"params.yaml: {str(error).removeprefix('params.yaml: ')}") from error
