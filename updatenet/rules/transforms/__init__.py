"""Transforms of the templates that a rule receives."""

from updatenet.rules.transforms.base import Exemplar, ExemplarTransform, InitialTransform, Transform
from updatenet.rules.transforms.calibration import Calibration
from updatenet.rules.transforms.flip import Flip

__all__ = ["Calibration", "Exemplar", "ExemplarTransform", "Flip", "InitialTransform", "Transform"]
