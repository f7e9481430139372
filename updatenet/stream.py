"""The streaming API: one frame at a time.

`BaseTracker` and `BaseMultiTracker` are also part of every exported `runtime.py`.
"""

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from updatenet.data.boxes import DECIMALS, validate_start_box
from updatenet.data.images import validate_frame_size
from updatenet.devices import DeviceConfig, count_cores, resolve_device_config
from updatenet.runtime.program import LOST_THRESHOLD
from updatenet.runtime.session import Session, Target
from updatenet.support.errors import UpdateNetError

if TYPE_CHECKING:
    from updatenet.rules import Rule

Box = tuple[float, float, float, float]
_MAX_CONCURRENT_TARGETS = 64


class BaseTracker:
    """Tracks one target through OpenCV's BGR frames. Boxes are 0-based x, y, w, h.

    Attributes:
        presence: the probability that the last box is on the target; 1 after `init`.
        score: the tracker's raw score of the last box; NaN before the first `update`.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._target: Target | None = None
        self.score = self.presence = float("nan")

    @property
    def is_lost(self) -> bool:
        return self.presence < LOST_THRESHOLD

    def init(self, frame: Any, box: Iterable[float], where: str = "init") -> None:
        """Start, or start again, on the target in `box`. `where` begins any error message."""
        self._target = _start_target(self._session, frame, box, where)
        self.score, self.presence = float("nan"), 1.0

    def update(self, frame: Any) -> Box:
        """Return the target's box in the next frame. For a lost target it is the best candidate."""
        if self._target is None:
            raise UpdateNetError("call init(frame, box) before update(frame)")
        (result,) = self._session.step(_convert_frame(frame), [self._target])
        box, self.score, self.presence = _unpack_result(result)
        return box


class BaseMultiTracker:
    """Tracks any number of targets with one network. Each gets the boxes that it would alone.

    Attributes:
        presence: by id, the probability that the last box is on the target; 1 after `add`.
        score: by id, the tracker's raw score of the last box; NaN after `add`.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._ids = session, count(1)
        self._targets: dict[int, Target] = {}
        self.score: dict[int, float] = {}
        self.presence: dict[int, float] = {}

    @property
    def lost_ids(self) -> list[int]:
        return [key for key, presence in self.presence.items() if presence < LOST_THRESHOLD]

    def add(self, frame: Any, box: Iterable[float], where: str = "add") -> int:
        """Start on the target in `box`, and return its id. Ids count from 1 and are never reused.

        Args:
            frame: the frame that `box` refers to. The next `update` takes the one after it.
            box: 0-based x, y, w, h.
            where: begins any error message.
        """
        target = _start_target(self._session, frame, box, where)
        target_id = next(self._ids)
        self._targets[target_id] = target
        self.score[target_id], self.presence[target_id] = float("nan"), 1.0
        return target_id

    def remove(self, target_id: int) -> None:
        """Stop tracking the target that `add` returned `target_id` for."""
        if target_id not in self._targets:
            raise UpdateNetError(
                f"remove: no target has the id {target_id!r}; the ids are {list(self._targets)}"
            )
        del self._targets[target_id], self.score[target_id], self.presence[target_id]

    def update(self, frame: Any) -> dict[int, Box]:
        """Return each target's box in the next frame, by id. Lost targets are included."""
        results = self._session.step(_convert_frame(frame), list(self._targets.values()))
        rows = dict(zip(self._targets, map(_unpack_result, results), strict=True))
        self.score = {key: row[1] for key, row in rows.items()}
        self.presence = {key: row[2] for key, row in rows.items()}
        return {key: row[0] for key, row in rows.items()}


class Tracker(BaseTracker):
    """Tracks one target through OpenCV's BGR frames. Boxes are 0-based x, y, w, h.

    Args:
        weights: the tracker's checkpoint. By default the demo SiamFC, trained on generated clips.
        update: "none", "auto", a registered name, "linear:RATE", a checkpoint's path,
            "package.module:Class", "package.module:Class=PATH", or a `Rule` instance.
        tracker: "auto", a DaSiamRPN variant or "package.module:Class".
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto", "fp32", "bf16" (CPU) or "fp16" (GPU).
    """

    def __init__(
        self,
        weights: Path | str | None = None,
        update: "Path | str | Rule" = "none",
        *,
        tracker: str = "auto",
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.device_config = resolve_device_config(device, precision, max_batch_size=1)
        super().__init__(_open_session(weights, update, tracker, self.device_config))


class MultiTracker(BaseMultiTracker):
    """Tracks several targets: on a CPU each on one core, and on a GPU as one batch.

    The arguments are those of `Tracker`, and:

    Args:
        max_concurrency: the most targets that advance at once. A CPU divides its cores among
            that many, so a small value speeds up few targets on many cores.
    """

    def __init__(
        self,
        weights: Path | str | None = None,
        update: "Path | str | Rule" = "none",
        *,
        tracker: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        max_concurrency: int = _MAX_CONCURRENT_TARGETS,
    ) -> None:
        if max_concurrency < 1:
            raise UpdateNetError(f"max_concurrency must be at least 1, not {max_concurrency}")
        batch_size = min(max_concurrency, _MAX_CONCURRENT_TARGETS)
        self.device_config = resolve_device_config(device, precision, batch_size)
        super().__init__(_open_session(weights, update, tracker, self.device_config))


def _open_session(
    weights: Path | str | None, update: "Path | str | Rule", family: str, config: DeviceConfig
) -> Session:
    def open_engine_session() -> Session:
        from updatenet.engine.session import EngineSession

        return EngineSession(weights, family, update, config)

    if not (config.is_cpu and isinstance(update, str | Path)):
        return open_engine_session()
    from updatenet.runtime.cached_session import open_cached_session

    worker_count = min(count_cores(), config.max_batch_size)
    arguments = weights, family, str(update), config.precision
    return open_cached_session(
        *arguments, worker_count, count_cores() // worker_count, open_engine_session
    )


def _start_target(session: Session, frame: Any, box: Iterable[float], where: str) -> Target:
    try:
        x, y, width, height = map(float, box)
    except (TypeError, ValueError):
        raise UpdateNetError(f"{where}: a box is four numbers, x, y, w, h") from None
    frame, values = _convert_frame(frame), np.array([x, y, width, height])
    validate_start_box(values, frame.shape[1::-1], where)
    return session.start(frame, values)


def _unpack_result(result: NDArray[Any]) -> tuple[Box, float, float]:
    """Return the box, the score and the presence in a row of the step's `result`."""
    values = result.astype(np.float64)
    if not np.isfinite(values[:4]).all():
        raise UpdateNetError("the box is not finite; the rule or the tracker's weights diverge")
    x, y, width, height = values[:4].round(DECIMALS).tolist()
    return (x, y, width, height), float(values[4]), float(values[6])


def _convert_frame(frame: Any) -> Any:
    """Return a contiguous (H, W, 3) array."""
    if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.size):
        raise UpdateNetError("a frame must be a uint8 array, as cv2.imread returns on success")
    if frame.ndim == 2 or frame.shape[2:] == (1,):
        frame = cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR)
    if frame.shape[2:] not in ((3,), (4,)):
        raise UpdateNetError(f"a frame must be (height, width, 3), not {frame.shape}")
    validate_frame_size("frame", *frame.shape[1::-1])
    return np.ascontiguousarray(frame[..., :3])
