"""Siamese trackers: how each family crops, embeds and locates, on a batch."""

from updatenet.trackers.base import SiameseTracker
from updatenet.trackers.loading import DEMO_WEIGHTS, load_tracker
from updatenet.trackers.spec import TemplateSpec

__all__ = ["DEMO_WEIGHTS", "SiameseTracker", "TemplateSpec", "load_tracker"]
