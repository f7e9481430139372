"""Runs a tracker and its update rule from the ONNX graphs that `updatenet export` wrote.

    from runtime import Tracker

    tracker = Tracker("path/to/this/directory")
    tracker.init(first_frame, (x, y, w, h))
    x, y, w, h = tracker.update(next_frame)

It needs only NumPy, OpenCV and ONNX Runtime.
"""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import onnxruntime

from updatenet.devices import count_cores
from updatenet.runtime.program import State
from updatenet.runtime.session import Session, restore_session
from updatenet.stream import BaseMultiTracker, BaseTracker
from updatenet.support.errors import UpdateNetError

__all__ = ["MultiTracker", "Tracker", "UpdateNetError"]

MANIFEST_NAME = "manifest.json"
FORMAT_VERSION = 1
INPUT_PREFIX, OUTPUT_PREFIX = "in.", "out."  # of a state key, to name a graph's input or output


class OnnxFunction:
    """A thread-safe `Function` on NumPy arrays.

    Args:
        path: the ONNX file.
        thread_count: the cores that each call uses.
    """

    def __init__(self, path: Path, thread_count: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        # Each graph has its own threads, which would spin while the next graph runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                path.read_bytes(), options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's errors have no common base class
            reason = str(error).partition("\n")[0]
            raise UpdateNetError(f"{path}: cannot be loaded ({reason}); export again") from error
        self.input_keys = [
            node.name.removeprefix(INPUT_PREFIX) for node in self._session.get_inputs()
        ]
        self._output_names = [node.name for node in self._session.get_outputs()]
        self._output_keys = [name.removeprefix(OUTPUT_PREFIX) for name in self._output_names]

    def __call__(self, state: Mapping[str, Any]) -> State:
        inputs = {INPUT_PREFIX + key: state[key] for key in self.input_keys}
        outputs = self._session.run(self._output_names, inputs)
        return dict(zip(self._output_keys, outputs, strict=True))


class Tracker(BaseTracker):
    """Tracks one target.

    Args:
        directory: the output of `updatenet export`.
        thread_count: the cores to use; by default, all.
    """

    def __init__(self, directory: Path | str, thread_count: int | None = None) -> None:
        super().__init__(open_session(Path(directory), 1, _resolve_thread_count(thread_count)))


class MultiTracker(BaseMultiTracker):
    """Tracks several targets, each on one core. The arguments are those of `Tracker`."""

    def __init__(self, directory: Path | str, thread_count: int | None = None) -> None:
        super().__init__(open_session(Path(directory), _resolve_thread_count(thread_count), 1))


def open_session(directory: Path, worker_count: int, thread_count: int) -> Session:
    """Load an export, for `worker_count` concurrent targets on `thread_count` cores each."""
    onnxruntime.disable_telemetry_events()
    path = directory / MANIFEST_NAME
    try:
        manifest = json.loads(path.read_bytes())
        version, names = manifest["format_version"], manifest["graphs"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UpdateNetError(
            f"{path}: missing or damaged; pass a directory that `updatenet export` wrote"
        ) from error
    if version != FORMAT_VERSION:
        raise UpdateNetError(
            f"{path}: has format_version {version}, not {FORMAT_VERSION}; use the runtime.py "
            "in its directory"
        )
    with ThreadPoolExecutor(worker_count * thread_count) as pool:
        functions = pool.map(lambda name: OnnxFunction(directory / name, thread_count), names)
        return restore_session(manifest, dict(zip(names, functions, strict=True)), worker_count)


def _resolve_thread_count(thread_count: int | None) -> int:
    if thread_count is not None and thread_count < 1:
        raise UpdateNetError(f"thread_count must be at least 1, not {thread_count}")
    return thread_count or count_cores()
