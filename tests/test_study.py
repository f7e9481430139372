"""`updatenet study`, through real DVC."""

import csv
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.helpers import run_cli
from tests.workspaces import (
    edit_workspace,
    make_workspace,
    parse_stage_names,
    run,
    run_repro,
    start,
    wait_until,
)
from updatenet import UpdateNetError
from updatenet.pipeline.editing import parse_params
from updatenet.study import plan_study, prepare_study, run_variant, write_study_table


@pytest.fixture(scope="module")
def paper_workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("paper")
    assert run_cli("init", directory, "--preset", "paper").code == 0
    return directory


def plan_params(workspace, *arguments):
    texts = pickle.loads(pickle.dumps(plan_study(workspace, *arguments))).params_texts
    return {name: parse_params(text, workspace) for name, text in texts.items()}


def read_table(workspace, name):
    with (workspace / f"studies/{name}.csv").open() as file:
        return list(csv.DictReader(file))


def test_table1_has_the_papers_variants_and_tracks_nothing_else(paper_workspace):
    variants = plan_params(paper_workspace, "table1", None, {"train.epochs": 7})
    actual = [(params.rule.get_config(), len(params.stages)) for params in variants.values()]
    skips = [({"skip": skip}, 1) for skip in ("none", "current", "accumulated")]
    assert actual == [*skips, ({}, 3)]
    for params in variants.values():
        assert (list(params.tests), params.tests["vot2018"].benchmark) == (["vot2018"], "vot2018")
        assert (params.train.epochs, params.train.first_rates) == (7, [(1e-6, 1e-7)])
        assert (params.choose.rule, params.choose.linear_rates) == ("last", [0.0102])
        assert (params.evaluate.rules, params.export.enabled) == (["stages"], False)


def test_a_study_of_the_papers_rule_drops_another_rules_settings(workspace):
    changes = {"rule.rate": 0.08, "extract.search_every": 2, "data.val.path": "../val"}
    edit_workspace(workspace, changes)
    variants = plan_params(workspace, "fusion", None, {"rule.hidden": 8})
    actual = {params.rule.kind: params.rule.get_config() for params in variants.values()}
    assert actual == {"fusion": {}, "updatenet": {"hidden": 8}}
    for params in variants.values():
        assert not params.get_objective_config() and params.tests["test"].protocol == "reset"
        assert params.data.val.path == workspace.resolve().parent / "val"
    assert plan_params(workspace, "rate")["all"].rule.get_config() == {"rate": 0.08}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["table2"], "unknown study 'table2'; use one of skip, stages"),
        (["skip", "--test", "otb"], "unknown test set 'otb'"),
        (["skip", "--set", "rule.skip=none"], "rule.skip: the study skip sets it"),
        (["rate", "--set", "train.epochs=0"], "train.epochs"),
        (["rate"], "data/vot2018: no such dataset"),
    ],
)
def test_bad_input_is_one_line(paper_workspace, monkeypatch, arguments, cause):
    monkeypatch.chdir(paper_workspace)
    assert cause in run_cli("study", *arguments).error


def test_a_directory_that_is_not_a_workspace_is_rejected(tmp_path):
    with pytest.raises(UpdateNetError, match="not a workspace"):
        plan_study(tmp_path, "skip")


def test_a_study_reuses_the_workspaces_stages_and_modifies_none(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    result = run_cli("study", "stages")
    assert result.code == 0, result.err
    assert parse_stage_names(result.out) == ["choose", "evaluate@test"]
    assert run(workspace, "git", "status", "--short").split() == [
        *("??", "metrics/studies/"),
        *("??", "studies/"),
    ]

    rows = read_table(workspace, "stages")
    assert [row["update"] for row in rows] == ["none", "linear", "discriminant"]
    reference = run(workspace, "git", "for-each-ref", "--format=%(refname)", "refs/exps").strip()
    assert reference.endswith("/stages-all")
    metrics = json.loads(run(workspace, "git", "show", f"{reference}:metrics/tests/test.json"))
    for row in rows:
        assert float(row["eao"]) == pytest.approx(metrics[f"score_{row['result']}"], abs=2e-4)
    gain, low, high = (float(rows[2][f"eao_gain{suffix}"]) for suffix in ("", "_low", "_high"))
    assert gain == pytest.approx(float(rows[2]["eao"]) - float(rows[1]["eao"]), abs=1e-5)
    assert low < gain < high and f"[{100 * low:+.1f}, {100 * high:+.1f}]" in result.out
    assert r"[95\% interval]" in (workspace / "studies/stages.tex").read_text()
    assert f">{float(rows[2]['eao']):.4f}</td>" in (workspace / "studies/stages.html").read_text()


@pytest.mark.long
def test_table1_resumes_runs_variants_at_once_and_extracts_each_store_once(tmp_path):
    workspace = make_workspace(tmp_path, clips=2)
    process = start(workspace, "updatenet", "study", "table1")
    wait_until(lambda: list(workspace.glob("scratch/studies/table1/none/scratch/train@s1/*")))
    for item in [root := psutil.Process(process.pid), *root.children(recursive=True)]:
        item.kill()
    lines = process.communicate()[0].splitlines()
    assert parse_stage_names("\n".join(lines)).count("extract@s1") == 1

    study = plan_study(workspace, "table1")
    prepare_study(study, lines.append)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda variant: run_variant(study, variant, lines.append), study.variants))
    rows = write_study_table(study)["rows"]
    stages = parse_stage_names("\n".join(lines))
    extracted = [name for name in stages if name.startswith(("truth", "extract"))]
    assert extracted == ["truth", "extract@s1", "extract@s2", "extract@s3"]
    assert len(list(workspace.glob("scratch/tracks/*/*.npz"))) == 2 * (2 + 6 + 6)
    assert [(row["skip"], row["stage"]) for row in rows[4:]] == [
        ("accumulated", 1),
        *(("initial", stage) for stage in (1, 2, 3)),
    ]
    assert rows[2]["skip"] == "none" and rows[2]["eao_gain"] < -0.1

    output = run(workspace, "updatenet", "study", "fusion", "--set", "stages=1")
    assert parse_stage_names(output).count("train@s1") == 1 and "stage 'extract" not in output
    assert [row["update"] for row in read_table(workspace, "fusion")][2:] == ["fusion", "updatenet"]

    identity = {
        f"GIT_{role}_{field}": "test"
        for role in ("AUTHOR", "COMMITTER")
        for field in ("NAME", "EMAIL")
    }
    # As the manual says, DVC reports the outputs that this workspace has never built.
    output = run(workspace, "dvc", "exp", "apply", "table1-current", env=identity, fails=True)
    assert sorted(output.partition("targets:")[2].partition("Is ")[0].split()) == [
        "export",
        "report",
    ]
    assert run_repro(workspace) == ["export", "report"]
    page = (workspace / "report/index.html").read_text()
    assert "Table 1" in page and "three learned weights" in page


@pytest.mark.long
def test_rate_sweeps_on_the_test_set_of_a_pulled_workspace(workspace, monkeypatch):
    shutil.rmtree(workspace / ".dvc/cache/runs")
    monkeypatch.chdir(workspace)
    assert parse_stage_names(run_cli("study", "rate").out) == ["choose", "evaluate@test"]
    rows = read_table(workspace, "rate")
    rates = [float(row["rate"]) for row in rows if row["update"] == "linear"]
    assert rates == [0.005, 0.0102, 0.02, 0.05, 0.1, 0.15, 0.2]
    assert len({row["eao"] for row in rows}) > 3 and not rows[0]["eao_gain"]
