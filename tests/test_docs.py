"""The manual's commands run as written, on small generated inputs."""

import re
import shutil
import subprocess
import sys

from tests.helpers import ROOT
from tests.workspaces import SMALL
from updatenet.data.generated import generate_clips
from updatenet.pipeline.environment import build_stage_environment
from updatenet.trackers import DEMO_WEIGHTS

FIRST_PAGE = ROOT / "docs/data.md"  # creates the workspace that the others use
PAGES = [
    FIRST_PAGE,
    *(page for page in sorted(ROOT.glob("docs/*.md")) if page != FIRST_PAGE),
    ROOT / "README.md",
]


def test_the_commands_run(tmp_path):
    for seed, split in enumerate(["train", "val", "test"], start=1):
        generate_clips(tmp_path / "clips" / split, 2, 24, seed)
    shutil.copy(DEMO_WEIGHTS, tmp_path / "tracker.pth")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    overrides = " ".join(f"--set='{setting}'" for setting in SMALL)
    env = build_stage_environment() | {
        f"GIT_{role}_{field}": "test"
        for role in ("AUTHOR", "COMMITTER")
        for field in ("NAME", "EMAIL")
    }
    blocks = [
        block
        for page in PAGES
        for block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S)
    ]
    assert len(blocks) >= 9
    for language, code in blocks:
        code = code.replace("updatenet init W ", f"updatenet init W --stages 2 {overrides} ")
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, code + result.stdout + result.stderr


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_link_targets_exist():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (name or page.name)
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in list_anchors(target), f"{page.name}: {name}#{anchor}"
