"""`updatenet.Tracker` for the got10k toolkit's experiments, which pass RGB Pillow images."""

from typing import Any

import numpy as np
from got10k.trackers import Tracker

import updatenet


class UpdateNetTracker(Tracker):
    def __init__(self, name: str, weights: str | None, update: str) -> None:
        super().__init__(name, is_deterministic=True)
        self.tracker = updatenet.Tracker(weights, update)

    def init(self, image: Any, box: Any) -> None:
        self.tracker.init(np.asarray(image)[..., ::-1], box)

    def update(self, image: Any) -> Any:
        return np.array(self.tracker.update(np.asarray(image)[..., ::-1]))
