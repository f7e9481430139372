"""Installed outside the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.helpers import ROOT
from tests.workspaces import SMALL

TINY_DEMO = [*SMALL, *(f"generate.{split}.clips=2" for split in ("train", "val", "test"))]


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of what git would take from the working tree."""
    directory = tmp_path_factory.mktemp("source")
    for name in run_command(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if (ROOT / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    run_command("git", "init", cwd=directory)
    run_command("git", "add", "--all", cwd=directory)
    run_command(
        "git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Source", cwd=directory
    )
    return directory


def install_package(requirement, directory):
    """Install into a new environment, which imports only the dependencies from this one."""
    venv.create(directory, symlinks=True)
    (site,) = directory.glob("lib/*/site-packages")
    run_command(
        sys.executable,
        "-m",
        "pip",
        "--python",
        directory / "bin/python",
        "install",
        "--no-deps",
        requirement,
    )
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return site, os.environ | {"PATH": f"{directory / 'bin'}:{os.environ['PATH']}"}


def read_installed_files(site):
    files = (file for file in site.glob("updatenet/**/*") if file.is_file())
    return {file.relative_to(site): file.read_bytes() for file in files if file.suffix != ".pyc"}


def test_a_wheel_and_a_git_url_install_the_same_files_which_run_the_demo(source, tmp_path):
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert all(name.startswith("updatenet") for name in archive.namelist())
    site, env = install_package(wheel, tmp_path / "env")
    assert read_installed_files(
        install_package(f"git+file://{source}", tmp_path / "other")[0]
    ) == read_installed_files(site)

    env["PREFECT_HOME"] = str(tmp_path / "prefect")
    settings = [f"--set={setting}" for setting in TINY_DEMO]
    run_command("updatenet", "init", "W", "--stages", 1, *settings, cwd=tmp_path, env=env)
    workspace = tmp_path / "W"
    assert (workspace / "updatenet").resolve() == site / "updatenet"
    assert "test (demo)" in run_command(
        "python", "-m", "flows.train_stages", cwd=workspace, env=env
    )
    assert "Running stage" not in run_command(
        "python", "-m", "dvc", "repro", cwd=workspace, env=env
    )
    assert (workspace / "report/index.html").exists()
