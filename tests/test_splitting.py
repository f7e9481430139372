"""`--data` splits one dataset by video."""

import json
import shutil
from pathlib import Path

import pytest

from tests.exports import create_objects, draw_frames, write_cvat
from tests.helpers import run_cli, write_boxes, write_frames
from tests.workspaces import run_repro
from updatenet import UpdateNetError
from updatenet.data.split_file import update_split_file
from updatenet.pipeline.manifest import build_manifest, load_selected
from updatenet.pipeline.params import load_params, read_yaml
from updatenet.support.files import write_json

OBJECTS = create_objects(3)


def write_videos(directory, seeds):
    for seed in seeds:
        write_cvat(directory / f"{seed:03d}", OBJECTS, seed)


def split_videos(workspace, seed=0):
    assignments = update_split_file(workspace, Path("data"), seed)
    return {split: {item.video_name for item in items} for split, items in assignments.items()}


def test_the_split_is_seeded_and_new_videos_move_no_others(tmp_path):
    write_videos(tmp_path / "data", range(10))
    splits = []
    for seed in (1, 0, 0):
        (tmp_path / "splits.yaml").unlink(missing_ok=True)
        splits.append(split_videos(tmp_path, seed))
    assert splits[0] != splits[1] == splits[2]
    assert [len(names) for names in splits[1].values()] == [6, 2, 2]
    write_videos(tmp_path / "data", range(10, 15))
    extended = split_videos(tmp_path, seed=5)
    assert [len(names) for names in extended.values()] == [9, 3, 3]
    assert all(splits[1][split] < names for split, names in extended.items())


def test_copies_of_one_video_stay_in_one_split(tmp_path):
    for seed in range(3):
        for label, boxes in OBJECTS.items():
            write_frames(tmp_path / f"data/{label}{seed}", draw_frames(OBJECTS, seed))
            write_boxes(tmp_path / f"data/{label}{seed}/groundtruth.txt", boxes)
    for first, second in update_split_file(tmp_path, Path("data"), 0).values():
        assert first.name[-1] == second.name[-1]
    (tmp_path / "splits.yaml").write_text("{dataset: data, train: [car0], val: [person0]}")
    with pytest.raises(UpdateNetError, match="car0, person0 are one video"):
        split_videos(tmp_path)


def test_the_splits_of_a_dataset_are_kept(tmp_path, monkeypatch):
    write_videos(tmp_path / "data/train", range(4))
    write_videos(tmp_path / "data/val", [4])
    assert list(map(len, split_videos(tmp_path).values())) == [3, 1]
    monkeypatch.chdir(tmp_path)
    assert list(build_manifest(Path("data"), "val")["sequences"]) == ["004-car-0", "004-person-1"]
    write_json(Path("test.json"), build_manifest(Path("data"), "test"))
    assert len(load_selected(Path("test.json"), Path("data"))) == 2


def test_too_few_videos_and_conflicting_options_create_nothing(tmp_path):
    write_videos(data := tmp_path / "data", range(2))
    assert "has 2 of the 3 videos" in run_cli("init", tmp_path / "W", "--data", data).error
    assert "remove --train" in run_cli("init", tmp_path / "W", "--data", data, "--val", data).error
    assert not (tmp_path / "W").exists()


def test_the_pipeline_follows_the_split_file(tmp_path):
    write_videos(tmp_path / "data", range(4))
    workspace = tmp_path / "W"
    assert run_cli("init", workspace, "--data", tmp_path / "data").code == 0
    record = read_yaml(workspace / "splits.yaml")
    write_videos(tmp_path / "data", [4])
    run_repro(workspace, "select-test@test")
    record["train"].append("004")
    assert read_yaml(workspace / "splits.yaml") == record
    for split, path in {"train": "train", "val": "val", "test": "tests/test"}.items():
        manifest = json.loads((workspace / f"manifests/{path}.json").read_text())
        assert {name[:3] for name in manifest["sequences"]} == set(record[split])
    assert "splits.yaml" in read_yaml(workspace / "dvc.yaml")["stages"]["select"]["deps"]

    archive = shutil.make_archive(tmp_path / "moved", "zip", tmp_path / "data")
    assert run_cli("link", workspace, "--data", archive).code == 0
    params = load_params(workspace / "params.yaml")
    assert params.data.val.path == params.tests["test-reset"].path == Path("data/all.zip")
    assert read_yaml(workspace / "splits.yaml")["test"] == record["test"]
