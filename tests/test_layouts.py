import shutil
import zipfile

import numpy as np
import pytest

from tests.helpers import (
    generate_moving_square,
    get_shared_path,
    run_cli,
    write_boxes,
    write_frames,
    write_sequence,
)
from updatenet import UpdateNetError
from updatenet.data.discovery import discover_sequences
from updatenet.data.layouts import load_dataset
from updatenet.pipeline.manifest import build_manifest, require_disjoint


def zip_directory(directory, archive):
    """Replace `directory` with a zip of its files."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive, "w") as zip_file:
        for file in sorted(directory.rglob("*.*")):
            zip_file.write(file, file.relative_to(directory))
    shutil.rmtree(directory)


def get_fingerprints(sequences):
    return [
        (item.name, item.layout, item.frames.fingerprint, item.boxes_fingerprint)
        for item in sequences
    ]


def write_lasot(root, categories, count):
    for category in categories:
        for number in range(1, count + 1):
            directory = root / category / f"{category}-{number}"
            write_sequence(directory, 4, images="img")
            unique = np.frombuffer(f"{category:>8}{number:4}".encode(), np.uint8).reshape(2, 2, 3)
            write_frames(directory / "img", [unique], first=4)
            (directory / "full_occlusion.txt").write_text("0,1,0,0")
            (directory / "out_of_view.txt").write_text("0,0,1,0\n")
    (root / "testing_set.txt").write_text("".join(f"{name}-1\r\n" for name in categories))


@pytest.mark.parametrize(
    ("name", "lengths"),
    [
        ("otb", {"Crossing": 120, "Diving": 215, "Dog": 127}),
        ("vot", {"bag": 196, "book": 175}),
        ("lasot", {"cat-3": 40}),
    ],
)
def test_native_layouts_are_evaluated_and_rescored(name, lengths, tmp_path):
    root = get_shared_path(f"native/{name}")
    assert {s.name: (s.layout, len(s)) for s in load_dataset(root)} == {
        sequence: (name, length) for sequence, length in lengths.items()
    }
    weights = get_shared_path("weights/nanotrackv2.pth")
    tracked = run_cli("evaluate", root, "--weights", weights, "--out", tmp_path, "--json").json[
        "none"
    ]
    assert tracked.pop("fps") > 0 and tracked["mean_iou"] > 0.35
    assert tracked.pop("presence_calibration_error") > 0  # result files have no presence
    del tracked["presence_auroc"]
    assert run_cli("score", root, tmp_path / "none", "--json").json["none"] == pytest.approx(
        tracked, abs=1e-5
    )


def test_lasot_has_categories_a_split_and_absences(tmp_path):
    write_lasot(tmp_path, ["cat", "bus"], 3)
    assert [(e.name, e.category) for e in discover_sequences(tmp_path, "test")] == [
        ("bus-1", "bus"),
        ("cat-1", "cat"),
    ]
    train = load_dataset(tmp_path, "train")
    assert [sequence.name for sequence in train] == ["bus-2", "bus-3", "cat-2", "cat-3"]
    assert train[0].present.tolist() == [True, False, False, True]
    assert (train[0].annotation[0] - train[0].boxes[0]).tolist() == [1, 1, 0, 0]


def test_lasots_zips_are_read_in_place(tmp_path):
    write_lasot(tmp_path, ["cat", "bus"], 2)
    unpacked = get_fingerprints(load_dataset(tmp_path))
    zip_directory(tmp_path / "cat", tmp_path / "cat.zip")
    assert get_fingerprints(load_dataset(tmp_path)) == unpacked
    assert [sequence.name for sequence in load_dataset(tmp_path / "cat.zip")] == ["cat-1"]
    (tmp_path / "bus.zip").write_bytes(b"PK cut short")
    assert "bus.zip: damaged zip" in run_cli("check", tmp_path).error


def test_trackingnet_is_read_unpacked_zipped_or_zipped_twice(tmp_path):
    frames, boxes = generate_moving_square(12)
    for chunk, name, rows in [("TRAIN_0", "-a_0", boxes), ("TEST", "b_0", boxes[:1])]:
        write_frames(tmp_path / chunk / "frames" / name, frames, "{}.jpg", first=0)
        write_boxes(tmp_path / chunk / "anno" / f"{name}.txt", rows)
    (train,), (test,) = load_dataset(tmp_path, "train"), load_dataset(tmp_path)
    assert (train.name, len(test), test.first_box_only) == ("-a_0", 12, True)
    assert train.frames.names[9:] == ("9.jpg", "10.jpg", "11.jpg")
    unpacked = get_fingerprints([test])
    zip_directory(tmp_path / "TEST/frames/b_0", tmp_path / "TEST/zips/b_0.zip")
    assert get_fingerprints(load_dataset(tmp_path)) == unpacked
    zip_directory(tmp_path / "TEST", tmp_path / "TEST.zip")
    assert get_fingerprints(load_dataset(tmp_path)) == unpacked


def test_otbs_sub_ranges_and_two_targets(tmp_path):
    frame, box = np.zeros((4, 4, 3), np.uint8), [(2, 2, 2, 2)]
    for name, images, rows in [("David", 770, 471), ("Tiger1", 354, 354)]:
        write_frames(tmp_path / name / "img", [frame] * images)
        write_boxes(tmp_path / name / "groundtruth_rect.txt", box * rows)
    for name, first in [("Jogging", box * 2), ("Human4", [])]:
        write_frames(tmp_path / name / "img", [frame] * 2)
        write_boxes(tmp_path / name / "groundtruth_rect.1.txt", first)
        write_boxes(tmp_path / name / "groundtruth_rect.2.txt", box * 2)
    sequences = load_dataset(tmp_path)
    assert [(sequence.name, len(sequence), sequence.frames.names[0]) for sequence in sequences] == [
        ("David", 471, "0300.png"),
        ("Human4-2", 2, "0001.png"),
        ("Jogging-1", 2, "0001.png"),
        ("Jogging-2", 2, "0001.png"),
        ("Tiger1", 349, "0006.png"),
    ]
    assert sequences[0].boxes[0].tolist() == [1, 1, 2, 2]


def test_got10k_has_splits_and_cover_labels(tmp_path):
    for split in ("train", "val"):
        directory = tmp_path / split / f"GOT-10k_{split.title()}_000001"
        write_sequence(directory, 3)
        write_boxes(directory / "cover.label", [8, 0, 3])
        (tmp_path / split / "list.txt").write_text(directory.name)
    (val,) = load_dataset(tmp_path, "val")
    assert (val.name, val.layout) == ("GOT-10k_Val_000001", "got10k")
    assert val.present.tolist() == [True, False, True]


def test_selection_is_seeded_and_even_over_categories(tmp_path):
    write_lasot(tmp_path, [f"class{number}" for number in range(6)], 4)

    def select_categories(count, seed):
        return {
            name: row["category"]
            for name, row in build_manifest(tmp_path, "train", count, seed)["sequences"].items()
        }

    assert select_categories(4, 0) == select_categories(4, 0) != select_categories(4, 1)
    assert all(len(set(select_categories(4, seed).values())) == 4 for seed in range(5))
    assert sorted(np.unique(list(select_categories(8, 0).values()), return_counts=True)[1]) == [
        1,
        1,
        1,
        1,
        2,
        2,
    ]
    assert len(select_categories("all", 0)) == 18 and not any(
        name.endswith("-1") for name in select_categories("all", 0)
    )
    with pytest.raises(UpdateNetError, match=r"data\.train\.sequences is 19"):
        select_categories(19, 0)

    train = build_manifest(tmp_path, "train", 9)
    val = build_manifest(tmp_path, "val", 9, excluded_names=train["sequences"])
    require_disjoint("val", val, {"train": train})
    assert len({*train["sequences"], *val["sequences"]}) == 18


def test_a_renamed_or_re_encoded_copy_is_an_overlap(tmp_path):
    write_sequence(tmp_path / "train/a")
    write_sequence(tmp_path / "renamed/b")
    write_sequence(tmp_path / "encoded/a", name="{}.jpg")
    train = {"data.train": build_manifest(tmp_path / "train", "train")}
    for directory in ("renamed", "encoded"):
        with pytest.raises(UpdateNetError, match=r"test shares video with data\.train"):
            require_disjoint("test", build_manifest(tmp_path / directory, "test"), train)
