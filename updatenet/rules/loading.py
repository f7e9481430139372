"""The forms in which users name a rule."""

from pathlib import Path

from updatenet.rules.base import Rule
from updatenet.rules.checkpoints import read_rule
from updatenet.rules.registry import RULES, create_rule, resolve_rule_class
from updatenet.support.errors import UpdateNetError
from updatenet.support.plugins import is_import_path
from updatenet.trackers import SiameseTracker


def load_rule(name: str | Path, tracker: SiameseTracker) -> Rule:
    """Return a rule in evaluation mode.

    Args:
        name: `auto`, a registered name, `linear:RATE`, `package.module:Class`, a checkpoint's
            path, or `package.module:Class=PATH` for a checkpoint of that class.
        tracker: the tracker that the rule will run with.
    """
    text, spec = str(name), tracker.spec
    kind, separator, path = text.partition("=")
    if text.startswith("linear:") and not separator:
        try:
            return create_rule("linear", spec, rate=float(text.removeprefix("linear:")))
        except (ValueError, UpdateNetError):
            message = f"{text}: the rate must be a number from 0 to 1, as in linear:0.01"
            raise UpdateNetError(message) from None
    if text != "none" and Path(text).is_file():
        return read_rule(Path(text), tracker.fingerprint, spec)
    if kind == "auto" or kind in RULES or is_import_path(kind):
        if separator:
            return read_rule(Path(path), tracker.fingerprint, spec, resolve_rule_class(kind, spec))
        return create_rule(kind, spec)
    raise UpdateNetError(
        f"{text}: no such file or rule; use auto, {', '.join(RULES)}, linear:RATE, "
        "package.module:Class or a checkpoint such as the models/best.pt that `dvc repro` makes"
    )
