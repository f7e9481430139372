"""Building the tracker, the engine, the rule and the objective that params.yaml describes."""

from pathlib import Path

from updatenet.data.sequence import VideoSequence
from updatenet.engine import Engine, resolve_device_config
from updatenet.pipeline.manifest import load_selected
from updatenet.pipeline.params import NO_INITIAL_RULE, Params
from updatenet.rules import Rule, create_rule
from updatenet.rules.checkpoints import load_weights, read_rule
from updatenet.rules.registry import (
    get_kind,
    resolve_rule_class,
    resolve_trainable_kind,
)
from updatenet.support.errors import UpdateNetError
from updatenet.support.plugins import add_import_root
from updatenet.trackers import SiameseTracker, load_tracker
from updatenet.trackers.onnx_files import is_onnx_path
from updatenet.training.objectives import Objective, create_objective, resolve_objective


def load_configured_tracker(params: Params) -> SiameseTracker:
    """Load `tracker.weights`, which must contain every file that the tracker reads."""
    add_import_root(params.tracker.code, params.tracker.family)
    weights = params.tracker.weights
    files = sorted(filter(is_onnx_path, weights.iterdir())) if weights.is_dir() else [weights]
    tracker = load_tracker(files[0] if files else weights, params.tracker.family)
    if len(tracker.weight_files) != len(files):  # stages depend on `weights`, and on no other file
        names = " and ".join(file.name for file in tracker.weight_files)
        raise UpdateNetError(
            f"params.yaml: set tracker.weights to a directory whose only ONNX files are {names}"
        )
    return tracker


def build_engine(
    params: Params, manifest: str, dataset: Path, *, local: bool = False
) -> tuple[Engine, list[VideoSequence]]:
    """Return the engine, and the sequences of `dataset` that `manifest` lists.

    Args:
        params: The workspace's settings.
        manifest: A manifest's path.
        dataset: The dataset that it was selected from.
        local: Whether to ignore `resources.cluster`.
    """
    sequences, hardware = load_selected(Path(manifest), dataset), params.hardware
    config = resolve_device_config(hardware.device, hardware.precision, params.resources.lanes)
    if local or params.resources.cluster is None:
        return Engine(load_configured_tracker(params), config, len(sequences)), sequences
    from updatenet.engine.cluster import ClusterEngine

    engine = ClusterEngine(load_configured_tracker(params), config)
    engine.address = params.resources.cluster
    return engine, sequences


def load_workspace_rule(params: Params, tracker: SiameseTracker, path: str) -> Rule:
    """Load a checkpoint of the pipeline, which may hold the class that `rule.kind` names."""
    rule_class = resolve_configured_class(params, tracker)
    return read_rule(Path(path), tracker.fingerprint, tracker.spec, rule_class)


def create_configured_rule(params: Params, tracker: SiameseTracker) -> Rule:
    """Return the untrained rule."""
    kind = resolve_configured_kind(params, tracker)
    return create_rule(kind, tracker.spec, params.seed, **params.rule.get_config())


def is_fine_tuning(params: Params) -> bool:
    return params.train.initial_rule != NO_INITIAL_RULE


def create_initial_rule(params: Params, tracker: SiameseTracker) -> Rule:
    """Return the rule that stage 1 starts from: the weights of `train.initial_rule`, if any."""
    rule, path = create_configured_rule(params, tracker), params.train.initial_rule
    if is_fine_tuning(params):
        trained = load_workspace_rule(params, tracker, str(path))
        if type(trained) is not type(rule):
            raise UpdateNetError(
                f"params.yaml: train.initial_rule holds the rule {get_kind(type(trained))}, and "
                f"rule.kind is {get_kind(type(rule))}; change one of them"
            )
        load_weights(path, rule, trained.state_dict())
    return rule


def create_configured_objective(params: Params, rule: Rule) -> Objective:
    return create_objective(
        resolve_configured_objective(params, rule), **params.get_objective_config()
    )


def resolve_configured_kind(params: Params, tracker: SiameseTracker) -> str:
    """Return the name or the import path of the rule that `rule.kind` selects for `tracker`."""
    add_import_root(params.rule.code, params.rule.kind)
    # Only the joint objective trains a learned rule's networks, and it has no constant rates.
    is_joint = params.train.objective in (None, "joint") and params.train.constant_rates is None
    return resolve_trainable_kind(params.rule.kind, tracker.spec) if is_joint else params.rule.kind


def resolve_configured_class(params: Params, tracker: SiameseTracker) -> type[Rule]:
    return resolve_rule_class(resolve_configured_kind(params, tracker), tracker.spec)


def resolve_configured_objective(params: Params, rule: Rule) -> Objective:
    if params.train.objective:
        add_import_root(params.rule.code, params.train.objective)
    return resolve_objective(params.train.objective or rule.objective)
