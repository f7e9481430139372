import os
import tarfile

import pytest
import torch
from filelock import FileLock

from tests.helpers import get_shared_path
from tests.workspaces import commit, copy_workspace, make_workspace, run_repro
from updatenet.data.generated import generate_clips
from updatenet.data.layouts import load_dataset
from updatenet.engine import Engine, resolve_device_config
from updatenet.pipeline.environment import NO_TELEMETRY
from updatenet.trackers import load_tracker

os.environ.update(NO_TELEMETRY)


# Files are assigned to the test processes in order, so the longest are first. Only one of the
# first two needs `completed_workspace`, which the other would wait for.
LONGEST_FILES = ["pipeline", "docs", "user_rule", "resilience", "flow", "install", "parity"]


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}.py": rank for rank, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(LONGEST_FILES)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    generate_clips(directory, clips=3, frames=60, seed=7)
    return directory


@pytest.fixture(scope="session")
def sequences(clips):
    return load_dataset(clips)


@pytest.fixture(scope="session")
def engine():
    return Engine(load_tracker(), resolve_device_config("cpu", "fp32"))


@pytest.fixture(scope="session")
def scores(tmp_path_factory):
    """The public benchmarks' annotations and results, unpacked."""
    directory = tmp_path_factory.mktemp("scores")
    for archive in get_shared_path("scores").glob("*.tar.xz"):
        with tarfile.open(archive) as tar_file:
            tar_file.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def completed_workspace(tmp_path_factory):
    """A workspace with K=1, run and committed once for all test processes. Copy it to change it."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "finished"
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            run_repro(make_workspace(root))
            commit(root / "W")
    return root / "W"


@pytest.fixture
def workspace(completed_workspace, tmp_path):
    return copy_workspace(completed_workspace, tmp_path)
