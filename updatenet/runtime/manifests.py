"""Cache entries that map a command's arguments to its programs, so that it needs no torch."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from updatenet.runtime import cache, clock, compiled
from updatenet.runtime.program import Function, ProgramLayout
from updatenet.runtime.versions import hash_tracking_code
from updatenet.support import fingerprints

Manifest = dict[str, Any]
_ASSETS = Path(__file__).parents[1] / "assets"  # weights that no argument names


class ManifestEntry:
    """The cache entry for a tracker and a rule, named as on the command line.

    Args:
        weights: the tracker's weights; None for the demo.
        family: the `family` argument of `load_tracker`.
        update: the rule's name or path.
        precision: "fp32" or "bf16".
    """

    def __init__(
        self, weights: Path | str | None, family: str, update: str, precision: str
    ) -> None:
        files = [str(weights or ""), update, update.partition("=")[2]]
        library = hash_tracking_code(), fingerprints.hash_path(_ASSETS)
        arguments = files, _hash_files(files), family, precision, library
        self._key = f"{fingerprints.hash_json(*arguments)}.json"

    def read(self) -> Manifest | None:
        """Return None if the entry is missing, or if a file that it depends on has changed."""
        if content := cache.read_entry(self._key):
            manifest: Manifest = json.loads(content)
            if _hash_files(manifest["other_files"]) == manifest["other_hashes"]:
                return manifest
        return None

    def write(self, weight_files: Sequence[Path], fields: Manifest) -> None:
        """Save the JSON values `fields`, for a tracker that was read from `weight_files`."""
        other_files = [str(path) for path in weight_files[1:]]
        manifest = fields | {"other_files": other_files, "other_hashes": _hash_files(other_files)}
        cache.write_entry(self._key, json.dumps(manifest).encode())


def _hash_files(paths: list[str]) -> list[Any]:
    """Return each file's location and hash; None for text that names no file."""
    return [
        [str(path.resolve()), fingerprints.hash_file(path)] if path.is_file() else None
        for path in map(Path, paths)
    ]


class CachedFunctions(dict[str, Function]):
    """Loads each compiled function on first use. Thread-safe.

    Args:
        thread_count: the cores that each call uses.
        load_functions: returns an engine's functions. It is called at most once, for the first
            function that the cache lacks.
    """

    def __init__(
        self, thread_count: int, load_functions: Callable[[], Mapping[str, Function]]
    ) -> None:
        self._thread_count, self._load_functions = thread_count, load_functions
        self._engine_functions: Mapping[str, Function] = {}
        self._lock = threading.Lock()

    def preload(self, layout: ProgramLayout, core_count: int) -> None:
        """Import the cached models of `layout` in parallel, since each takes one core."""

        def load_function(key: str) -> None:
            if function := compiled.load_function(key, self._thread_count):
                function.prepare_request()
                self[key] = function

        # In reverse, because the last operations have the gradients, which take the longest.
        keys = [key for keys in layout.operations.values() for key in keys][::-1]
        with ThreadPoolExecutor(core_count, "preload") as pool:
            list(pool.map(load_function, dict.fromkeys(keys)))

    def __missing__(self, key: str) -> Function:
        with clock.pause(), self._lock:
            if key in self:
                return self[key]
            if key not in self._engine_functions:
                if function := compiled.load_function(key, self._thread_count):
                    return self.setdefault(key, function)
                self._engine_functions = self._load_functions()
            return self.setdefault(key, self._engine_functions[key])
