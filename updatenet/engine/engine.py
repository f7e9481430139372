"""A tracker on a device, ready to run jobs."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

from updatenet.devices import DeviceConfig, resolve_device_config
from updatenet.engine.backends.base import Backend
from updatenet.engine.base import BaseEngine, CachedTracker, RuleHashes
from updatenet.engine.planning import is_library_code, list_search_sizes
from updatenet.engine.runs import Job
from updatenet.engine.threads import limit_threads
from updatenet.rules import Control, Rule, hash_rule
from updatenet.runtime.program import Program
from updatenet.runtime.session import Session
from updatenet.runtime.versions import hash_tracking_code
from updatenet.support import fingerprints
from updatenet.support.progress import Advance
from updatenet.trackers import SiameseTracker


class Engine(BaseEngine):
    """Runs any `Rule` with a loaded tracker.

    Args:
        tracker: moved to the device.
        device_config: by default, the fastest on this machine.
        sequence_count: how many sequences there will be. With few, a CPU gives each several cores.
    """

    tracker: SiameseTracker

    def __init__(
        self,
        tracker: SiameseTracker,
        device_config: DeviceConfig | None = None,
        sequence_count: int | None = None,
    ) -> None:
        super().__init__(device_config or resolve_device_config(), sequence_count)
        self.tracker, self.spec = tracker.to(self.device_config.device), tracker.spec

    @cached_property
    def fingerprint(self) -> str:
        code = hash_tracking_code(), fingerprints.hash_source(self.tracker)
        return fingerprints.hash_json(self.tracker.fingerprint, self.device_config.describe(), code)

    @cached_property
    def backend(self) -> Backend:
        # Imported on use: a GPU needs no OpenVINO, and a CPU no Triton.
        config = self.device_config
        if config.is_cpu and config.compiled:
            from updatenet.engine.backends.cpu_compiler import CompilingCpuBackend

            return CompilingCpuBackend(self.tracker, config, self.fingerprint, self._worker_count)
        from updatenet.engine.backends.batched import BatchedBackend

        return BatchedBackend(self.tracker, config)

    def get_rule_hashes(self, rule: Rule) -> RuleHashes:
        fingerprint = hash_rule(rule)
        source = fingerprints.hash_source(rule.rule if isinstance(rule, Control) else rule)
        identity = fingerprints.hash_json(fingerprint, repr(rule.transforms), source)
        return RuleHashes(fingerprint, identity)

    def list_programs(self, rule: Rule) -> list[Program]:
        """Return the program of `rule` for each search size, the default one first."""
        return [self.backend.get_program(rule, size) for size in list_search_sizes(self.tracker)]

    def build_manifest(self, rule: Rule) -> dict[str, Any] | None:
        """Return the JSON values that run `rule` from the model cache; None if it needs torch."""
        tracker = self.tracker
        if not all(part.exportable and is_library_code(part) for part in (tracker, rule)):
            return None
        return Session(self.list_programs(rule), tracker.small_target_search).describe() | {
            "tracker": {name: getattr(tracker, name) for name in CachedTracker._fields},
            "engine_fingerprint": self.fingerprint,
            "rule": self.get_rule_hashes(rule),
        }

    def distribute_jobs(self, jobs: list[Job], advance: Advance) -> None:
        with limit_threads(self.backend.thread_count):
            super().distribute_jobs(jobs, advance)

    @torch.no_grad()
    def run_worker(
        self, take_job: Callable[[], Job | None], advance: Advance, stop: threading.Event
    ) -> None:
        super().run_worker(take_job, advance, stop)
