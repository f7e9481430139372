"""Update rules: batched functions from a frame's evidence to the next frame's template."""

from updatenet.rules.anchored import Anchored
from updatenet.rules.base import Evidence, Memory, Rule
from updatenet.rules.calibrated import Calibrated
from updatenet.rules.checkpoints import save_rule
from updatenet.rules.control import Control
from updatenet.rules.discriminant import Discriminant
from updatenet.rules.fusion import Fusion
from updatenet.rules.learned import LearnedCalibrated, LearnedDiscriminant
from updatenet.rules.linear import Linear
from updatenet.rules.loading import load_rule
from updatenet.rules.none import NoUpdate
from updatenet.rules.registry import create_rule, hash_rule, register_rule
from updatenet.rules.updatenet import UpdateNet

__all__ = [
    "Anchored",
    "Calibrated",
    "Control",
    "Discriminant",
    "Evidence",
    "Fusion",
    "LearnedCalibrated",
    "LearnedDiscriminant",
    "Linear",
    "Memory",
    "NoUpdate",
    "Rule",
    "UpdateNet",
    "create_rule",
    "hash_rule",
    "load_rule",
    "register_rule",
    "save_rule",
]
