"""The directory of tracks that the train, choose and evaluate stages share."""

import time
from contextlib import suppress
from pathlib import Path

from updatenet.evaluation import protocols
from updatenet.pipeline.params import Params
from updatenet.pipeline.scratch import ABANDONED_SECONDS, TRACK_CACHE_ROOT, create_scratch_lock
from updatenet.runtime.versions import hash_tracking_code
from updatenet.support.files import remove_path
from updatenet.support.fingerprints import hash_json, hash_path


def open_track_cache(params: Params) -> Path:
    """Return the cache for the current code, without old entries. Call it inside a stage.

    A track's name covers its weights, settings and frames. The directory's name covers the code
    that it may also depend on: the protocols, and all of the user's sources.
    """
    sources = params.tracker.code, params.rule.code, Path(protocols.__file__).parent
    key = hash_json(hash_tracking_code(), [hash_path(source) for source in sources])
    directory = TRACK_CACHE_ROOT.absolute() / key
    with create_scratch_lock(TRACK_CACHE_ROOT.name):
        directory.mkdir(parents=True, exist_ok=True)
        directory.touch()  # scratch directories expire by their modification time
        for path in set(directory.parent.iterdir()) - {directory}:
            remove_path(path)
        for path in directory.iterdir():
            with suppress(FileNotFoundError):  # a concurrent stage renamed its partial file
                if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                    remove_path(path)
    return directory
