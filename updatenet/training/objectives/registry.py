"""Objectives by name."""

import copy
from typing import Any

from updatenet.support.errors import UpdateNetError, validate_choice
from updatenet.support.plugins import import_class, is_import_path
from updatenet.support.settings import list_fields
from updatenet.training.objectives.base import Objective
from updatenet.training.objectives.joint import JointLoss
from updatenet.training.objectives.template import TemplateDistance
from updatenet.training.objectives.tracking import TrackingLoss

OBJECTIVES: dict[str, type[Objective]] = {
    "template": TemplateDistance,
    "tracking": TrackingLoss,
    "joint": JointLoss,
}


def resolve_objective(objective: Any) -> Objective:
    """Return the objective for a name, `package.module:Class`, a class or an instance."""
    if isinstance(objective, str):
        if is_import_path(objective):
            return import_class(objective, Objective)()
        return OBJECTIVES[validate_choice("objective", objective, list(OBJECTIVES))]()
    if isinstance(objective, type) and issubclass(objective, Objective):
        return objective()
    if not isinstance(objective, Objective):
        raise UpdateNetError(f"the objective is {objective!r}; expected a name or an Objective")
    return objective


def create_objective(objective: Any, /, **config: Any) -> Objective:
    """Return a copy of `resolve_objective(objective)` whose settings `config` overrides."""
    resolved = copy.copy(resolve_objective(objective))
    current = {key: getattr(resolved.config, key) for key in list_fields(resolved.Config)}
    resolved.configure(**(current | config))
    return resolved
