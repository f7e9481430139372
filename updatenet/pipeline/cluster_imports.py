"""Making a user's classes importable in the processes of an existing Dask cluster."""

import importlib
import sys
from dataclasses import dataclass

from distributed import Client, WorkerPlugin

from updatenet.engine.cluster import CONNECT_TIMEOUT_SECONDS


@dataclass
class _ImportRoots(WorkerPlugin):
    """Runs on every worker, including those that join or restart later."""

    directories: list[str]
    top_level_modules: set[str]

    def setup(self, worker: object) -> None:
        # A long-running process may have imported an earlier version, or another workspace's.
        sys.path[:] = dict.fromkeys([*self.directories, *sys.path])
        for name in list(sys.modules):
            if name.partition(".")[0] in self.top_level_modules:
                del sys.modules[name]
        importlib.invalidate_caches()


def register_import_roots(address: str, directories: list[str], import_paths: list[str]) -> None:
    """Make the cluster at `address` import `import_paths` afresh from `directories`."""
    modules = {path.partition(":")[0].partition(".")[0] for path in import_paths}
    plugin = _ImportRoots(directories, modules)
    with Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False) as client:
        client.run_on_scheduler(plugin.setup, None)  # the scheduler also unpickles each task
        client.register_plugin(plugin, name="updatenet-import-roots")
