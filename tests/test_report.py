import math
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import run_cli
from tests.workspaces import copy_workspace, edit_workspace, run, run_repro
from updatenet.data.generated import generate_clips
from updatenet.evaluation.statistics import estimate_sample_size, is_significantly_greater
from updatenet.report.selection import Selection
from updatenet.report.style import assign_styles

NAMES = ["<b>x<b>", "=1+1", "$\\x$"]  # a directory name cannot contain the slash of </b>
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def reported_workspace(completed_workspace, tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    workspace = copy_workspace(completed_workspace, root)
    generate_clips(root / "odd", 3, 24, seed=9)
    for clip, name in zip(sorted((root / "odd").iterdir()), NAMES, strict=True):
        (clip / "attributes.txt").write_text("<b>x</b>,=1+1")
        clip.rename(clip.with_name(name))
    protocols = {"odd": "one-pass", "resets": "reset"}
    tests = {
        name: {"path": str(root / "odd"), "protocol": protocol, "benchmark": "auto"}
        for name, protocol in protocols.items()
    }
    edit_workspace(workspace, {"tests": tests})
    run_repro(workspace)
    return workspace


@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_opens_offline_and_names_stay_text(reported_workspace, width):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS).new_page()
        page.set_viewport_size({"width": width, "height": 800})
        problems, requests = [], []
        page.on("console", problems.append)
        page.on("pageerror", problems.append)
        page.on("request", lambda request: requests.append(request.url))
        address = (reported_workspace / "report/index.html").as_uri()
        page.goto(address)
        assert not problems
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.locator("p").first.inner_text().startswith("Chosen without the test data")
        assert (
            "<b>x</b>" in page.inner_text("body") and "x" not in page.locator("b").all_inner_texts()
        )
        assert (
            page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 15
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        commit = run(reported_workspace, "git", "rev-parse", "HEAD")[:12]
        facts = page.inner_text("dl")
        assert f"{commit} of this workspace, with uncommitted edits to params.yaml;" in facts
        assert "discriminant: " in facts and "every=4" in facts and " kB in models/best.pt" in facts


def test_figures_and_tables_are_also_files(reported_workspace):
    figures = {path.name for path in (reported_workspace / "report/figures").iterdir()}
    assert {"odd-success.pdf", "resets-eao.png", "change-rate.pdf", "strip-worst.png"} < figures
    assert "\n'=1+1," in (reported_workspace / "report/tables/odd-attributes.csv").read_text()
    assert ",'=1+1," in (reported_workspace / "results/odd/per_sequence.csv").read_text()
    assert r"mean\_iou" in (reported_workspace / "report/tables/odd-scores.tex").read_text()


def test_other_trackers_results_are_added_to_the_tables(reported_workspace, tmp_path):
    other = shutil.copytree(reported_workspace / "results/resets/linear", tmp_path / "Other")
    (other / "baseline/=1+1/=1+1_time.txt").write_text("0.5,0.5\n" * 24)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/index.html").write_text("mine")
    arguments = (
        "report",
        reported_workspace,
        "--results",
        f"resets={other}",
        "--out",
        tmp_path / "out",
    )
    assert "would overwrite index.html" in run_cli(*arguments).error
    (tmp_path / "out/index.html").rename(tmp_path / "out/mine.html")
    assert run_cli(*arguments).code == 0
    assert (tmp_path / "out/mine.html").read_text() == "mine"
    lines = (tmp_path / "out/tables/resets-scores.csv").read_text().splitlines()
    rows = {line.split(",")[0]: line.split(",")[1:] for line in lines}
    assert rows["Other"] == [*rows["linear"][:-1], "2"]
    assert "odd, resets" in run_cli("report", reported_workspace, "--results", other).error


def build_candidate(name, reference="", reference_gain=math.nan, more_sequences=math.nan, **row):
    scores = {"mean_iou": 0.5, "gain": 0.02, "low": 0.01, "high": 0.03, "sequences": 20}
    test = {"reference": reference, "reference_gain": reference_gain}
    return {"name": name, **scores, **test, "more_sequences": more_sequences, **row}


def test_each_candidates_outcome_and_the_sequences_that_would_decide_it_are_stated():
    candidates = [
        build_candidate("none"),
        build_candidate("linear:0.01", "none", 0.01, 0),
        build_candidate("linear:0.02", "none", 0.005, 3),
        build_candidate("linear:0.5", dropped=1),
        build_candidate("untrained", "linear:0.01", 0.01, 0),
        build_candidate("s1", "untrained", 0.001, 1234),
        build_candidate("s2", "untrained", 0.004, 17),
        build_candidate("s3", "untrained", -0.02, math.inf),
    ]
    selection = Selection("untrained", 0.01, candidates)
    expected = ["replaced", "passed", "no better than linear:0.01", "dropped", "chosen"]
    expected += ["about 1,300 more", "about 17 more", "no better than untrained (-2.0)"]
    for row, text in zip(selection.format_rows(), expected, strict=True):
        assert text in row["outcome"]
    assert "is s2, which exceeds untrained by 0.40 points" in selection.explain()
    assert "unlikely" in Selection("untrained", 0.01, [*candidates[:5], candidates[7]]).explain()
    assert "choose.rule is last" in Selection("s3", 0.01, []).explain()


def test_the_estimated_sample_size_is_the_first_that_passes_the_test():
    size = estimate_sample_size(0.2, 1, 0.933)
    for count in (size - 1, size):
        noise = np.arange(count) - (count - 1) / 2
        assert is_significantly_greater(0.2 + noise / noise.std(ddof=1), 0.933) == (count == size)
    assert estimate_sample_size(0, 1, 0.933) == estimate_sample_size(1e-4, 1, 0.933) == math.inf


def test_only_the_baseline_and_the_chosen_rule_are_bold():
    styles = assign_styles(["none", "linear", "s1", "s2"], "s1")
    assert {name for name, style in styles.items() if style["linewidth"] > 2} == {"none", "s1"}
