import pytest

from tests.helpers import ROOT, run_cli
from updatenet import UpdateNetError
from updatenet.pipeline.editing import edit_params
from updatenet.pipeline.params import load_params

PARAMS = ROOT / "params.yaml"


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("train.epoch", 3, "train.epoch: unknown key"),
        ("train.epochs", 0, "train.epochs: .* greater than or equal to 1, not 0"),
        ("train.epochs", True, "train.epochs"),
        ("train.first_rates", [[1e-3]], "train.first_rates.0"),
        ("train.initial", "T0", "train.initial: .*'first'"),
        ("data.train.sequences", "some", "data.train.sequences: .*'all'"),
        ("resources.lanes", 5000, "resources.lanes"),
        ("tests.test.benchmark", "vot2O18", "tests.test: .*vot2016, .*vot2018"),
        ("tests.test.benchmark", "lasot", "tests.test: .*not scored on the multi-start"),
        ("tests.a; rm x", {"path": "p", "protocol": "auto", "benchmark": "auto"}, "tests.a; rm x"),
        ("stages.s5", {"after": "s3"}, "stages: must read"),
        ("stages", 0, "stages"),
        ("evaluate.rules", ["linear:2"], "evaluate.rules.0: unknown rule 'linear:2'"),
        ("evaluate.rules", ["stages", "s9"], "evaluate.rules.1: .*untrained, stages, control"),
    ],
)
def test_a_bad_setting_is_named(key, value, cause):
    with pytest.raises(UpdateNetError, match=f"params.yaml: {cause}"):
        edit_params(PARAMS, {key: value})


@pytest.mark.parametrize("text", ["", "seed: 0\nrule:\ntrain: {epochs: 4}\ndata: {val: {}}\n"])
def test_missing_keys_and_sections_have_the_template_values(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)
    assert load_params(tmp_path / "params.yaml") == load_params(PARAMS)


def test_named_entries_replace_the_template_entries(tmp_path):
    (tmp_path / "params.yaml").write_text("generate: {}\ntests: {a: {path: p}}\n")
    params = load_params(tmp_path / "params.yaml")
    assert (params.generate, list(params.tests), params.tests["a"].protocol) == ({}, ["a"], "auto")


def test_rule_and_objective_configs_contain_only_non_null_values(tmp_path):
    changes = {"rule.kind": "mine:Gru", "rule.rate": 0.08, "rule.widths": [1, 2]}
    changes |= {"train.objective": "tracking", "train.target_offset": 0, "extract.search_every": 2}
    (tmp_path / "params.yaml").write_text(edit_params(PARAMS, changes))
    params = load_params(tmp_path / "params.yaml")
    assert params.rule.get_config() == {"rate": 0.08, "widths": [1, 2]}
    assert [type(value) for value in params.rule.get_config().values()] == [float, list]
    assert params.get_objective_config() == {"search_every": 2, "target_offset": 0}
    assert load_params(PARAMS).rule.get_config() == load_params(PARAMS).get_objective_config() == {}


def test_broken_yaml_names_its_line(tmp_path):
    (tmp_path / "params.yaml").write_text("seed: 0\nseed: 1\n")
    with pytest.raises(UpdateNetError, match="line 2"):
        load_params(tmp_path / "params.yaml")


def test_editing_keeps_the_comments():
    def list_comments(text):
        return [line.partition("#")[2] for line in text.splitlines() if "#" in line]

    tests = {"a": {"path": "p", "protocol": "auto", "benchmark": "auto"}}
    text = edit_params(PARAMS, {"stages": 4, "generate": {}, "tests": tests, "train.epochs": 9})
    assert "s4: {after: s3}" in text and "epochs: 9" in text
    assert list_comments(text) == list_comments(PARAMS.read_text())


def test_the_paper_preset_is_the_published_configuration(tmp_path):
    result = run_cli("init", tmp_path, "--preset", "paper")
    assert "--train PATH --val PATH --test vot2016=PATH" in result.out
    params = load_params(tmp_path / "params.yaml")
    train, rule = params.train, params.rule
    assert (rule.kind, rule.get_config(), len(params.stages)) == ("updatenet", {}, 3)
    assert (train.optimizer, train.momentum, train.weight_decay) == ("sgd", 0.9, 5e-4)
    assert (train.batch_size, train.epochs, train.target_offset, train.initial) == (
        64,
        50,
        1,
        "first",
    )
    assert (train.first_rates, train.later_rates) == ([(1e-6, 1e-7)], [(1e-7, 1e-8)])
    assert (params.data.train.sequences, params.extract.restart) == (20, False)
    assert (params.choose.rule, params.choose.linear_rates) == ("last", [0.0102])
    assert (params.evaluate.rules, params.export.enabled) == (["stages"], False)
    assert [test.benchmark for test in params.tests.values()] == [
        "vot2016",
        "vot2018",
        "lasot",
        "trackingnet",
    ]


def test_the_paper_preset_accepts_the_fusion_rule(tmp_path):
    assert run_cli("init", tmp_path, "--preset", "paper", "--set", "rule.kind=fusion").code == 0


def test_init_with_invalid_input_creates_nothing(tmp_path, clips):
    directory = tmp_path / "W"
    assert "together" in run_cli("init", directory, "--train", clips).error
    assert "no such dataset" in run_cli("init", directory, "--train", tmp_path / "x").error
    assert "no such file" in run_cli("init", directory, "--weights", tmp_path / "x").error
    assert "train.loss" in run_cli("init", directory, "--set", "train.loss=x").error
    assert "unknown rule 'x'" in run_cli("init", directory, "--set", "rule.kind=x").error
    assert "rule.hidden: not read" in run_cli("init", directory, "--set", "rule.hidden=8").error
    assert not directory.exists()
    assert "not empty" in run_cli("init", clips).error
