"""The two rules that every learned rule is compared with."""

from updatenet.rules.base import Rule
from updatenet.rules.linear import Linear
from updatenet.rules.none import NoUpdate

# Their names in models/, results/ and the tables.
NO_UPDATE, LINEAR = "none", "linear"


def create_baseline(rate: float | None = None) -> Rule:
    """Return the linear rule with `rate`; without one, the rule that never updates."""
    return NoUpdate() if rate is None else Linear(rate=rate)
