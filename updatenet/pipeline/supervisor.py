"""Run `MODULE ARGUMENTS...` like `python -m`, and kill the process group when stdin closes.

The parent holds the other end of stdin, so no descendant outlives it, even after a SIGKILL.
"""

import os
import runpy
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from dvc.lock import LockError, make_lock


def kill_group_at_end_of_file(descriptor: int, dvc_lock_path: Path) -> None:
    os.read(descriptor, 1)
    # A kill would truncate dvc.lock while DVC rewrites it. This waits for 3 s at most.
    dvc_lock = make_lock(str(dvc_lock_path))
    with suppress(LockError, OSError):
        dvc_lock.lock()
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    arguments = os.dup(0), Path(".dvc/tmp/lock").absolute()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=kill_group_at_end_of_file, args=arguments, daemon=True).start()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
