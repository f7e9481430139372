"""A fingerprint of the library code that tracking results depend on."""

from functools import cache
from pathlib import Path

from updatenet.support import fingerprints

_PACKAGES = ("data", "engine", "rules", "runtime", "trackers")


@cache
def hash_tracking_code() -> str:
    library = Path(__file__).parents[1]
    return fingerprints.hash_json(
        [fingerprints.hash_path(library / package, "*.py") for package in _PACKAGES]
    )
