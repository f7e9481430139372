"""Training objectives: which stored rows make a sample, and the loss of a rule on them."""

from updatenet.training.dataset import Batch, Rows, Samples, StoreDataset
from updatenet.training.objectives.base import Objective
from updatenet.training.objectives.registry import create_objective, resolve_objective
from updatenet.training.objectives.template import TemplateDistance
from updatenet.training.objectives.tracking import TrackingLoss
from updatenet.training.objectives.unrolling import find_valid_rows, select_updates, unroll_rule

__all__ = [
    "Batch",
    "Objective",
    "Rows",
    "Samples",
    "StoreDataset",
    "TemplateDistance",
    "TrackingLoss",
    "create_objective",
    "find_valid_rows",
    "resolve_objective",
    "select_updates",
    "unroll_rule",
]
