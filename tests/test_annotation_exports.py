"""Annotation tools' exports: each object is a sequence."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.exports import (
    create_label_studio_task,
    create_objects,
    draw_frames,
    format_cvat_task,
    format_cvat_tracks,
    write_cvat,
    write_cvat_file,
    write_label_studio,
    write_mot,
    write_video,
)
from tests.helpers import get_shared_path, run_cli, write_frames, write_sequence
from updatenet.data import export_fields
from updatenet.data.layouts import load_dataset

OBJECTS = create_objects()
WRITERS = {
    "cvat": write_cvat,
    "cvat-video": lambda *arguments: write_cvat(*arguments, video=True),
    "mot": write_mot,
    "motchallenge": lambda *arguments: write_mot(*arguments, origin=1),
    "label-studio": write_label_studio,
}


def assert_objects(sequences, objects=OBJECTS):
    for sequence, boxes in zip(sequences, objects.values(), strict=True):
        assert_allclose(sequence.boxes, boxes, atol=1e-3)


def replace_text(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


@pytest.mark.parametrize("directory", ["cvat-video", "mot", "label-studio", "vot2020"])
def test_reference_exports_have_the_expected_boxes(directory):
    root = get_shared_path("annotations")
    expected = {name: np.loadtxt(root / f"expected/{name}.txt", delimiter=",") for name in OBJECTS}
    assert_objects(load_dataset(root / directory), expected)


@pytest.mark.parametrize("tool", WRITERS)
def test_each_object_is_a_sequence(tmp_path, tool):
    WRITERS[tool](tmp_path / "a", OBJECTS)
    assert_objects(load_dataset(tmp_path))
    assert_objects(load_dataset(tmp_path, frames=False))
    result = run_cli("check", tmp_path)
    assert "2 valid sequences, 24 frames, 3 without the target\n" in result.out
    assert "warning" not in result.err


@pytest.mark.parametrize("tool", ["cvat", "mot"])
def test_a_zipped_export_is_read_in_place(tmp_path, tool):
    WRITERS[tool](tmp_path / "a", OBJECTS)
    shutil.make_archive(tmp_path / "data/task", "zip", tmp_path / "a")
    assert_objects(load_dataset(tmp_path / "data"))


def test_a_zipped_export_finds_the_video_beside_it(tmp_path, capsys):
    write_cvat(tmp_path / "a", OBJECTS, video=True)
    (tmp_path / "data").mkdir()
    shutil.move(tmp_path / "a/scene.mp4", tmp_path / "data")
    shutil.make_archive(tmp_path / "data/task", "zip", tmp_path / "a")
    assert_objects(load_dataset(tmp_path / "data"))
    (tmp_path / "link.zip").symlink_to(tmp_path / "data/task.zip")
    assert_objects(load_dataset(tmp_path / "link.zip"))
    assert not capsys.readouterr().err


def test_frames_that_cvat_skipped_are_unlabeled_in_a_video_and_missing_from_images(tmp_path):
    write_cvat(tmp_path / "video", OBJECTS, start=2, step=3, video=True)
    _, person = load_dataset(tmp_path / "video")
    assert np.flatnonzero(person.present).tolist() == [2, 8, 11]
    assert np.flatnonzero(person.absent).tolist() == [5]
    write_cvat(tmp_path / "images", OBJECTS, start=2, step=3)
    sequences = load_dataset(tmp_path / "images")
    assert_objects(sequences, {label: boxes[2::3] for label, boxes in OBJECTS.items()})
    assert sequences[0].labeled.all() and sequences[0].frames.count() == 4


def test_a_cvat_project_numbers_frames_across_the_tasks_of_a_subset(tmp_path):
    meta = tracks = ""
    for task_id, (subset, offset) in enumerate([("Test", 0), ("Train", 0), ("Train", 12)]):
        meta += format_cvat_task(12, f"task {task_id}", identifier=task_id, subset=subset)
        tracks += format_cvat_tracks(OBJECTS, range(12), offset, task_id)
        frames = draw_frames(OBJECTS, seed=task_id)
        write_frames(tmp_path / "images" / subset, frames, "frame_{:06d}.png", first=offset)
    write_cvat_file(tmp_path, f"<project><tasks>{meta}</tasks></project>", tracks)
    sequences = load_dataset(tmp_path, "train")
    assert [sequence.name for sequence in sequences[::2]] == ["task_1-car-0", "task_2-car-0"]
    assert_objects(sequences[2:])
    assert (np.array(list(sequences[2].frames.read())) == frames).all()


def test_other_cvat_shapes_become_their_bounds(tmp_path, capsys):
    write_cvat(tmp_path, OBJECTS)
    tracks = """<track id="0" label="a/b">
        <box frame="0" xtl="10" ytl="20" xbr="30" ybr="30" rotation="90"/>
        <polygon frame="1" points="1,2;9,4;5,8" occluded="1"/>
        <ellipse frame="2" cx="20" cy="20" rx="5" ry="3"/>
        <box frame="3" xtl="100" ytl="20" xbr="130" ybr="30"/>
        </track><track id="1"><points frame="0" points="1,2"/></track>"""
    write_cvat_file(tmp_path, format_cvat_task(12), tracks)
    (sequence,) = load_dataset(tmp_path)
    assert sequence.name.endswith("-a_b-0") and "line 9: skipped" in capsys.readouterr().err
    assert_allclose(sequence.boxes[:3], [[15, 15, 10, 20], [1, 2, 8, 6], [15, 17, 10, 6]])
    assert np.flatnonzero(sequence.absent).tolist() == [3]
    assert np.flatnonzero(sequence.tags["occluded"]).tolist() == [1]


@pytest.mark.parametrize(
    ("tool", "old", "new", "expected"),
    [
        ("cvat", 'xtl="7.0"', 'xtl="7,0"', "line 6: xtl is '7,0'"),
        ("cvat", 'xbr="27.0"', 'xbr="2"', "line 6: the box is -5x14"),
        ("cvat", 'frame="1"', 'frame="0"', "line 6: the track has frame 0 twice"),
        ("cvat", 'frame="1"', 'frame="12"', "line 6: frame is 12; expected 0 to 11"),
        ("cvat", "<size>12", "<size>99999999999", "line 3: <size> is"),
        ("cvat", "</track>", "", "invalid XML (mismatched tag)"),
        ("cvat", '"1.0"?>', '"1.0" encoding="nothing"?>', "line 1: invalid XML"),
        ("cvat", "<meta>", '<image id="0"/><meta>', 'export "CVAT for video 1.1"'),
        ("cvat", "<width>96", "<width>192", "are 96x72, but"),
        ("cvat", "?>", '?><!DOCTYPE annotations [<!ENTITY a "b">]>', "line 1: declares the XML"),
        ("cvat-video", "<size>12", "<size>20", "has 12 frames, but"),
        ("mot", "2,1,7.0", "1,1,7.0", "line 2: id 1 has frame 1 twice"),
        ("mot", "2,1,7.0", "0,1,7.0", "line 2: frame is '0'"),
        ("mot", "2,1,7.0", "2,-1,7.0", "line 2: id is '-1'"),
        ("mot", "2,1,7.0", "2,1,", "line 2: x is ''"),
        ("mot", "2,1,7.0", "2,7.0", "line 2: 8 columns; expected 9"),
        ("mot", "2,1,7.0", "20,1,7.0", "annotates frame 20, but a has 12"),
        ("mot", "1,1,6", "frame,id,x1,y1,x2,y2\n1,1,6", "line 1: expected the columns"),
        ("label-studio", '"id": 7,', '"id": 7', "line 1, column 11: invalid JSON"),
        ("label-studio", '"frame": 1,', '"frame": 0,', "task 7: object 1: frame is 0"),
        ("label-studio", '"x": 6.25', '"x": NaN', "task 7: object 1: x of frame 1 is nan"),
        ("label-studio", '"result"', '"other"', "task 7: not a task of a video project"),
        ("label-studio", "my_scene", "other", "expected one video named other.mp4"),
    ],
)
def test_an_invalid_export_is_named_with_its_line(tmp_path, tool, old, new, expected):
    file = WRITERS[tool](tmp_path / "a", OBJECTS)
    replace_text(file, old, new)
    error = run_cli("check", tmp_path).error
    assert expected in error and str(file) in error


def test_an_oversized_export_is_rejected(tmp_path, monkeypatch):
    write_cvat(tmp_path, OBJECTS)
    monkeypatch.setattr(export_fields, "MAX_EXPORT_BYTES", 100)
    assert "over the limit" in run_cli("check", tmp_path).error


def test_a_missing_image_is_an_error_and_shifts_no_boxes(tmp_path):
    write_cvat(tmp_path, OBJECTS)
    (tmp_path / "images/frame_000002.PNG").unlink()
    assert "no image of frame 2" in run_cli("check", tmp_path).error


def test_an_export_beside_converted_sequences_is_skipped(tmp_path, capsys):
    write_cvat_file(tmp_path, format_cvat_task(12), format_cvat_tracks(OBJECTS, range(12)))
    write_sequence(tmp_path / "car")
    assert [sequence.name for sequence in load_dataset(tmp_path)] == ["car"]
    assert "skipped annotations.xml" in capsys.readouterr().err


def test_mot_is_read_as_a_spreadsheet_saves_it(tmp_path):
    file = write_mot(tmp_path, OBJECTS)
    rows = file.read_text().replace(",", ";").replace(".", ",").splitlines()[::-1]
    header = "frame;id;bb_left;bb_top;bb_width;bb_height;conf;class;visibility"
    file.write_bytes("\r\n".join([header, *rows, ";;;"]).encode("utf-8-sig"))
    assert_objects(load_dataset(tmp_path))


def test_motchallenge_rows_are_unlabeled_if_ignored_and_absent_if_invisible(tmp_path):
    file = write_mot(tmp_path, OBJECTS, origin=1)
    replace_text(file, "8.0,9.0,20.0,14.0,1,1,1.0", "8.0,9.0,20.0,14.0,0,1,1.0")
    replace_text(file, "9.0,9.0,20.0,14.0,1,1,1.0", "9.0,9.0,20.0,14.0,1,1,0")
    file.write_text(file.read_text() + "1,9,5,5,5,5,0,7,1\n2,9,5,5,5,5,0,7,1\n")
    car, _ = load_dataset(tmp_path)
    assert np.flatnonzero(~car.labeled).tolist() == [1]
    assert np.flatnonzero(car.absent).tolist() == [2]


@pytest.mark.parametrize("text", ["[S]\rseqLength=13\r", "SEQLENGTH = 13", '  seqLength="13"'])
def test_seqinfo_is_read_as_editors_save_it(tmp_path, text):
    write_mot(tmp_path, OBJECTS, origin=1)
    (tmp_path / "seqinfo.ini").write_bytes(text.encode())
    assert "has 12 frames, but seqLength is 13" in run_cli("check", tmp_path).error


def test_mot_keyframes_leave_the_other_frames_unlabeled(tmp_path):
    write_mot(tmp_path, OBJECTS, step=3)
    car, _ = load_dataset(tmp_path)
    assert np.flatnonzero(car.labeled).tolist() == [0, 3, 6, 9]


def test_label_studio_frames_are_mapped_to_the_frame_rate_of_the_video(tmp_path):
    write_label_studio(tmp_path, OBJECTS)
    write_video(tmp_path / "videos/my scene.mp4", draw_frames(OBJECTS).repeat(2, 0), rate=48)
    for sequence, boxes in zip(load_dataset(tmp_path), OBJECTS.values(), strict=True):
        assert_allclose(sequence.boxes[::2], boxes, atol=1e-3)
    write_video(tmp_path / "videos/my scene.mp4", draw_frames(OBJECTS).repeat(2, 0), rate=24)
    assert "lasts 1.00 s" in run_cli("check", tmp_path).err


def test_label_studio_variants_are_read(tmp_path):
    file, task = write_label_studio(tmp_path, OBJECTS), create_label_studio_task(OBJECTS)
    (annotation,) = task["annotations"]
    minimal = task["data"] | {"box": [result["value"] for result in annotation["result"]]}
    local = task | {"data": {"clip": "/data/local-files/?d=videos/my%20scene.mp4"}}
    reviewed = task | {"annotations": [annotation | {"ground_truth": True}, {"result": []}]}
    for content in ([minimal], local, [reviewed]):
        file.write_text(json.dumps(content, indent=2), "utf-16")
        assert_objects(load_dataset(tmp_path))
