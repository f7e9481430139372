"""The tracking loop: scheduling, frame transfer, the step and its back ends."""

from typing import TYPE_CHECKING, Any

from updatenet.devices import DeviceConfig, resolve_device_config
from updatenet.engine.runs import Job, Observer, Recording, Restart, Run, Track

if TYPE_CHECKING:
    from updatenet.engine.engine import Engine

__all__ = [
    "DeviceConfig",
    "Engine",
    "Job",
    "Observer",
    "Recording",
    "Restart",
    "Run",
    "Track",
    "resolve_device_config",
]


def __getattr__(name: str) -> Any:
    """Import `Engine` on first use, because it imports torch and the scheduler does not."""
    if name != "Engine":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from updatenet.engine.engine import Engine

    return Engine
