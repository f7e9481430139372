"""Learn, choose and score template update rules for Siamese trackers."""

from importlib import import_module
from typing import Any

# Resolved on first use: importing torch takes a second, which `--help` and `score` never need.
_PUBLIC = {
    "MultiTracker": "updatenet.stream",
    "Tracker": "updatenet.stream",
    "UpdateNetError": "updatenet.support.errors",
    "open_store": "updatenet.store.reader",
}
__all__ = ["MultiTracker", "Tracker", "UpdateNetError", "open_store"]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'updatenet' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)
