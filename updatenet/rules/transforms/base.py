"""The two kinds of transform. A transform is a frozen dataclass whose methods are tensor code."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from updatenet.trackers import SiameseTracker, TemplateSpec

# Maps (B, N, side, side, 3) BGR crops to (B, N, C, h, w) packed features.
Embed = Callable[[Tensor], Tensor]


class Exemplar(NamedTuple):
    crops: Tensor  # (B, 1, side, side, 3), uint8
    extent: Tensor  # (B, 2): the box's width and height as fractions of the crop's side


class Transform:
    def get_unmet_requirement(self, spec: TemplateSpec) -> str | None:
        """Describe what this transform needs and the tracker of `spec` lacks."""
        return None


class ExemplarTransform(Transform, ABC):
    """Changes the initial template and every current template."""

    @abstractmethod
    def apply(self, template: Tensor, exemplar: Exemplar, embed: Embed) -> Tensor:
        """Return the transformed (B, C, h, w) `template`, which was embedded from `exemplar`."""


class InitialTransform(Transform, ABC):
    """Refines the initial template iteratively, from views of the start frame.

    In each method `truth` is the (B, 4) target at the start box, and `size` the search crop's side.
    """

    iteration_count: int

    @abstractmethod
    def compute_view_windows(self, tracker: SiameseTracker, truth: Tensor, size: int) -> Tensor:
        """Return the (B, N, 3) windows to crop from the start frame."""

    @abstractmethod
    def embed_views(self, crops: Tensor, embed: Embed) -> Tensor:
        """Return the features of the (B, N, size, size, 3) crops, for `refine`."""

    @abstractmethod
    def refine(
        self,
        tracker: SiameseTracker,
        template: Tensor,
        views: Tensor,
        truth: Tensor,
        size: int,
        iteration: Tensor,
    ) -> Tensor:
        """Return the (B, C, h, w) `template` after one iteration, whose (B,) index is given."""
