"""Correcting the tracker's box, and estimating whether it is on the target."""

from updatenet.rules.refinement.cues import Observation
from updatenet.rules.refinement.refiner import Refinement, Refiner, RefinerConfig

__all__ = ["Observation", "Refinement", "Refiner", "RefinerConfig"]
