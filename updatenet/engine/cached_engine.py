"""An engine that runs from the model cache, and imports torch only for what the cache lacks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from updatenet.devices import DeviceConfig
from updatenet.engine.backends.base import Backend
from updatenet.engine.backends.cpu import CpuBackend, count_model_threads
from updatenet.engine.base import BaseEngine, CachedTracker, RuleHashes
from updatenet.runtime.manifests import CachedFunctions, Manifest, ManifestEntry
from updatenet.runtime.program import Function, Program
from updatenet.runtime.session import restore_session

if TYPE_CHECKING:
    from updatenet.engine.engine import Engine

LoadedEngine = tuple[BaseEngine, dict[str, Any]]  # with its rules, by name


@dataclass(frozen=True, eq=False)
class CachedRule:
    hashes: RuleHashes
    programs: dict[int, Program]  # by search size


class _CachedBackend(CpuBackend):
    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count

    def get_program(self, rule: Any, search_size: int) -> Program:
        assert isinstance(rule, CachedRule)
        return rule.programs[search_size]


class CachedEngine(BaseEngine):
    """Runs `self.rules` only, and gives the same tracks as the engine that wrote `manifests`.

    Args:
        manifests: by the rule's name, all for one tracker.
        device_config: a compiled CPU configuration.
        sequence_count: as for `BaseEngine`.
        load_functions: as for `CachedFunctions`.
    """

    def __init__(
        self,
        manifests: Mapping[str, Manifest],
        device_config: DeviceConfig,
        sequence_count: int,
        load_functions: Callable[[], Mapping[str, Function]],
    ) -> None:
        super().__init__(device_config, sequence_count)
        first = next(iter(manifests.values()))
        self.tracker = CachedTracker(**first["tracker"])
        self._fingerprint: str = first["engine_fingerprint"]
        functions = CachedFunctions(count_model_threads(self._worker_count), load_functions)
        self.rules = {
            name: CachedRule(
                RuleHashes(*manifest["rule"]), restore_session(manifest, functions, 1).programs
            )
            for name, manifest in manifests.items()
        }

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    @property
    def backend(self) -> Backend:
        return _CachedBackend(self._worker_count)

    def get_rule_hashes(self, rule: CachedRule) -> RuleHashes:
        return rule.hashes


def load_cached_engine(
    weights: Path | None,
    family: str,
    updates: list[str],
    config: DeviceConfig,
    sequence_count: int,
    load_engine: Callable[[], tuple["Engine", dict[str, Any]]],
) -> LoadedEngine:
    """Return a `CachedEngine` if each rule was used with these arguments, else `load_engine()`."""
    entries = {name: ManifestEntry(weights, family, name, config.precision) for name in updates}
    manifests = {name: manifest for name, entry in entries.items() if (manifest := entry.read())}
    if len(manifests) < len(entries):
        engine, rules = load_engine()
        for name, rule in rules.items():
            if built := engine.build_manifest(rule):
                entries[name].write(engine.tracker.weight_files, built)
        return engine, rules

    def load_functions() -> Mapping[str, Function]:
        engine, rules = load_engine()
        programs = [program for rule in rules.values() for program in engine.list_programs(rule)]
        return programs[0].functions  # they all share the back end's mapping

    cached_engine = CachedEngine(manifests, config, sequence_count, load_functions)
    return cached_engine, cached_engine.rules
