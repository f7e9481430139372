"""Creating an engine and its rules from a command's arguments."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from updatenet.devices import DeviceConfig
from updatenet.engine.base import BaseEngine

if TYPE_CHECKING:
    from updatenet.engine.engine import Engine


def load_engine(
    weights: Path | None, family: str, updates: list[str], config: DeviceConfig, sequence_count: int
) -> tuple[BaseEngine, dict[str, Any]]:
    """Return an engine and its rules by name. With every model cached, a CPU imports no torch.

    Args:
        weights: as for `load_tracker`.
        family: as for `load_tracker`.
        updates: one or more rules, named as for `load_rule`.
        config: the device and the precision.
        sequence_count: as for `BaseEngine`.
    """

    def load_with_torch() -> tuple["Engine", dict[str, Any]]:
        from updatenet.engine.engine import Engine
        from updatenet.rules import load_rule
        from updatenet.trackers import load_tracker

        engine = Engine(load_tracker(weights, family), config, sequence_count)
        return engine, {name: load_rule(name, engine.tracker) for name in updates}

    if not (config.is_cpu and config.compiled):
        return load_with_torch()
    from updatenet.engine.cached_engine import load_cached_engine  # a GPU needs no OpenVINO

    return load_cached_engine(weights, family, updates, config, sequence_count, load_with_torch)
