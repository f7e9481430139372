"""Rule checkpoints: this project's, and those in the UpdateNet authors' format."""

from pathlib import Path

from torch import Tensor

from updatenet.rules.base import Rule
from updatenet.rules.migration import migrate_weights
from updatenet.rules.registry import RULES, get_import_path, get_kind, instantiate_rule
from updatenet.rules.updatenet import UpdateNet
from updatenet.support.checkpoints import (
    extract_state_dict,
    read_checkpoint,
    write_checkpoint,
)
from updatenet.support.errors import UpdateNetError, format_truncated_list
from updatenet.support.plugins import is_import_path
from updatenet.trackers import TemplateSpec

FORMAT, VERSION = "updatenet-rule", 4  # version 1 lacks `every`, which was fixed for each kind
_AUTHORS_LAYERS = {"update.0": "mixer.inner", "update.2": "mixer.outer"}


def save_rule(path: Path, rule: Rule, tracker_fingerprint: str) -> None:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "kind": get_kind(type(rule)),
        "settings": rule.get_settings(),
        "every": rule.every,
        "tracker": tracker_fingerprint,
        "state_dict": {key: value.cpu().clone() for key, value in rule.state_dict().items()},
    }
    write_checkpoint(path, content)


def read_rule(
    path: Path, tracker_fingerprint: str, spec: TemplateSpec, named_class: type[Rule] | None = None
) -> Rule:
    """Load a checkpoint. The file never triggers an import.

    Args:
        path: the checkpoint.
        tracker_fingerprint: of the weights that the rule will run with.
        spec: that tracker's shapes.
        named_class: the class that the user named, for a checkpoint of a rule that is not built in.
    """
    content = read_checkpoint(path)
    if content.get("format") != FORMAT:
        return _convert_authors_checkpoint(path, extract_state_dict(path, content), spec)
    if content["version"] > VERSION:
        raise UpdateNetError(f"{path}: written by a later updatenet; upgrade to open it")
    if content["tracker"] != tracker_fingerprint:
        raise UpdateNetError(
            f"{path}: trained for other tracker weights ({content['tracker']}, not "
            f"{tracker_fingerprint}); use those weights, or train a rule for these"
        )
    rule_class = _find_class(path, content["kind"], named_class)
    settings = content["settings"] | {"every": content.get("every")}
    if not hasattr(rule_class.Config, "channels"):  # recorded, but taken from `spec`
        settings.pop("channels", None)
    try:
        rule = instantiate_rule(rule_class, spec, **settings)
    except UpdateNetError as error:
        raise UpdateNetError(f"{path}: {error}") from error
    tensors = content["state_dict"]
    if rule.get_refiner() is not None:
        tensors = migrate_weights(tensors, content["version"])
    return load_weights(path, rule, tensors)


def _find_class(path: Path, kind: str, named_class: type[Rule] | None) -> type[Rule]:
    known = RULES | {get_import_path(rule_class): rule_class for rule_class in RULES.values()}
    if kind in known:
        return known[kind]
    if not is_import_path(kind):
        raise UpdateNetError(f"{path}: unknown kind of rule {kind!r}")
    if named_class and kind.partition(":")[2] == named_class.__qualname__:
        return named_class
    raise UpdateNetError(
        f"{path}: holds a rule of the class {kind}, and a checkpoint cannot import code; "
        f"if you trust that class, name the rule as {kind}={path}"
    )


def _convert_authors_checkpoint(path: Path, tensors: dict[str, Tensor], spec: TemplateSpec) -> Rule:
    if "update.2.weight" not in tensors:
        keys = format_truncated_list(tensors, 3)
        raise UpdateNetError(f"{path}: not an update rule's checkpoint (keys: {keys})")
    channels, hidden = tensors["update.2.weight"].shape[:2]
    if channels != spec.channels:
        raise UpdateNetError(
            f"{path}: made for templates of {channels} channels, "
            f"but this tracker's have {spec.channels}"
        )
    renamed = {}
    for key, value in tensors.items():
        layer, _, parameter = key.rpartition(".")
        matrix = value.flatten(min(1, value.ndim - 1))
        renamed[f"{_AUTHORS_LAYERS.get(layer, layer)}.{parameter}"] = matrix
    return load_weights(path, instantiate_rule(UpdateNet, spec, hidden=hidden), renamed)


def load_weights(path: Path, rule: Rule, tensors: dict[str, Tensor]) -> Rule:
    expected = {key: tuple(value.shape) for key, value in rule.state_dict().items()}
    actual = {key: tuple(value.shape) for key, value in tensors.items()}
    for key in expected | actual:
        if expected.get(key) != actual.get(key):
            raise UpdateNetError(
                f"{path}: {key} has shape {actual.get(key)}; expected {expected.get(key)}"
            )
        if not tensors[key].isfinite().all():
            raise UpdateNetError(f"{path}: {key} holds NaN or infinity; its training diverged")
    rule.load_state_dict(tensors)
    return rule.eval().requires_grad_(False)
