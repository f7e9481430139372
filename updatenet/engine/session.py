"""Targets on an engine's back end, for the streaming API."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from updatenet.devices import DeviceConfig
from updatenet.engine.backends.base import Chunk, ChunkResult, StartRequest
from updatenet.engine.engine import Engine
from updatenet.engine.threads import limit_threads
from updatenet.rules import Rule, load_rule
from updatenet.runtime.program import Program
from updatenet.runtime.session import Session, Target
from updatenet.trackers import load_tracker


class EngineSession(Session):
    """A CPU advances each target on one worker. A GPU advances them as one batch."""

    # Calibration takes gradients, which tensors from a caller's inference mode do not allow.
    @torch.inference_mode(False)
    def __init__(
        self,
        weights: Path | str | None,
        family: str,
        update: Path | str | Rule,
        config: DeviceConfig,
    ) -> None:
        self.tracker = tracker = load_tracker(weights, family)
        engine = Engine(tracker, config)
        self._config, self._backend = config, engine.backend
        rule = update.eval() if isinstance(update, Rule) else load_rule(update, tracker)
        programs = engine.list_programs(rule)
        super().__init__(programs, tracker.small_target_search, self._backend.worker_count)
        self._engine, self._rule = engine, rule

    @cached_property
    def manifest(self) -> dict[str, Any] | None:
        """The result of `Engine.build_manifest`, which a session on a GPU never needs."""
        return self._engine.build_manifest(self._rule)

    @torch.inference_mode(False)
    @torch.no_grad()
    def _create_state(
        self, program: Program, frame: NDArray[np.uint8], box: NDArray[np.float64]
    ) -> Any:
        request = StartRequest(program, self._backend.upload_frame(frame)[0], box)
        return self._backend.start([request])[0].state

    def _step_targets(
        self, frame: NDArray[np.uint8], targets: Sequence[Target]
    ) -> list[tuple[Any, NDArray[Any]]]:
        if not (self._config.is_cpu and self._config.compiled):
            return self._step_batches(frame, targets)
        # Only eager torch competes with the compiled models for cores.
        with nullcontext() if self.manifest else limit_threads(self._backend.thread_count):
            return super()._step_targets(frame, targets)

    @torch.inference_mode(False)
    @torch.no_grad()
    def _step_batches(
        self, frame: NDArray[np.uint8], targets: Sequence[Target]
    ) -> list[tuple[Any, NDArray[Any]]]:
        frames, outputs = self._backend.upload_frame(frame), dict[Target, ChunkResult]()
        for program in self.programs.values():
            group = [target for target in targets if target.program is program]
            for batch in batched(group, self._config.max_batch_size):
                chunks = [Chunk(target.state, frames, target.age) for target in batch]
                outputs.update(zip(batch, self._backend.step(program, chunks, ()), strict=True))
        return [(outputs[target].state, outputs[target].results[0]) for target in targets]
