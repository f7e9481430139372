"""The layouts of UAV123, NFS, TC128 and VisDrone, and VOT's masks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.helpers import (
    generate_moving_square,
    get_shared_path,
    run_cli,
    write_boxes,
    write_frames,
    write_sequence,
)
from updatenet.data.layouts import load_dataset

FRAMES, BOXES = generate_moving_square(9)
ONE_BASED = np.array([1, 1, 0, 0])


def test_uav123_has_frame_ranges_and_counts_absences_as_misses(tmp_path):
    root = get_shared_path("annotations")
    car = np.loadtxt(root / "expected/car.txt", delimiter=",")
    sequences = load_dataset(root / "uav123")
    assert_allclose(sequences[1].boxes, car[17:])
    assert sequences[1].frames.names[0] == "000018.jpg"
    assert_allclose(load_dataset(root / "uav123/anno/UAV20L")[0].boxes, car)
    for sequence in sequences:
        write_boxes(tmp_path / f"{sequence.name}.txt", sequence.annotation)
    scores = run_cli("score", root / "uav123", tmp_path, "--json").json[tmp_path.name]
    assert scores["precision"] == pytest.approx((2 + 25 / 30) / 3)


def test_uav123_has_its_official_ranges_without_the_config_file(tmp_path):
    write_frames(tmp_path / "data_seq/UAV123/bird1", FRAMES, "{:06d}.jpg", first=773)
    write_boxes(tmp_path / "anno/UAV123/bird1_2.txt", BOXES[2:6] + ONE_BASED)
    (sequence,) = load_dataset(tmp_path)
    assert sequence.frames.names[::3] == ("000775.jpg", "000778.jpg")
    assert_allclose(sequence.boxes, BOXES[2:6])
    write_boxes(tmp_path / "anno/UAV123/bird1_9.txt", BOXES)
    assert "configSeqs.m: missing" in run_cli("check", tmp_path).error


@pytest.mark.parametrize(("repeat_count", "row_count"), [(1, 9), (1, 8), (8, 72), (8, 73)])
def test_nfs_has_corners_and_rows_of_the_higher_frame_rate(tmp_path, repeat_count, row_count):
    write_frames(tmp_path / "zebra/30/zebra", FRAMES, "{:05d}.jpg")
    boxes = np.resize(BOXES.repeat(repeat_count, axis=0), (row_count, 4))
    lines = [f'0 {x} {y} {x + w} {y + h} 1 0 0 1 "a zebra"\n' for x, y, w, h in boxes]
    (tmp_path / "zebra/30/zebra.txt").write_text("".join(lines))
    (sequence,) = load_dataset(tmp_path)
    assert sequence.layout == "nfs"
    assert_allclose(sequence.boxes, BOXES[:row_count])


def test_tc128_has_a_frame_range_and_attributes(tmp_path):
    write_frames(tmp_path / "Ball_ce1/img", FRAMES, "{:04d}.jpg")
    write_boxes(tmp_path / "Ball_ce1/Ball_ce1_gt.txt", BOXES[2:7] + ONE_BASED)
    (tmp_path / "Ball_ce1/Ball_ce1_frames.txt").write_text("3,7")
    (tmp_path / "Ball_ce1/Ball_ce1_att.txt").write_text("SV\nOCC\n")
    (sequence,) = load_dataset(tmp_path)
    assert_allclose(sequence.boxes, BOXES[2:7])
    assert (sequence.frames.names[0], list(sequence.tags)) == ("0003.jpg", ["SV", "OCC"])


def test_visdrone_has_splits_and_a_private_test_set(tmp_path):
    for split, directory, boxes in [
        ("train", "annotations", BOXES),
        ("test-challenge", "initialization", BOXES[:1]),
    ]:
        root, name = tmp_path / f"VisDrone2019-SOT-{split}", f"uav{len(boxes):07d}_00000_s"
        write_frames(root / "sequences" / name, FRAMES, "img{:07d}.jpg")
        write_boxes(root / directory / f"{name}.txt", boxes)
    (train,), (test,) = load_dataset(tmp_path, "train"), load_dataset(tmp_path, "test")
    assert_allclose(train.boxes, BOXES)
    assert (train.layout, test.first_box_only) == ("visdrone", True)


def test_a_mask_becomes_the_bounds_of_its_pixels(tmp_path):
    write_sequence(tmp_path / "a", 5)
    rows = [
        "m10,20,4,3,0,12",
        "m10,20,4,3,5,2,2,1,2",
        "m10,20,4,3,3,2,7",
        "m0,0,0,0,0",
        "m0,0,1,1,1",
    ]
    write_boxes(tmp_path / "a/groundtruth.txt", rows)
    expected = [[10, 20, 4, 3], [11, 21, 2, 2], [10, 20, 4, 2], *[[np.nan] * 4] * 2]
    assert_allclose(load_dataset(tmp_path)[0].boxes, expected)
    write_boxes(tmp_path / "a/groundtruth.txt", [rows[0], "m10,20,4,3,0,13"])
    assert "groundtruth.txt, line 2: expected a mask" in run_cli("check", tmp_path).error
