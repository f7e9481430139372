"""`track`, `generate` and `check` write their outputs and destroy nothing."""

import os
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest

from tests.helpers import (
    generate_moving_square,
    get_shared_path,
    run_cli,
    write_frames,
    write_sequence,
)
from updatenet.data.frames import open_frames
from updatenet.data.generated import generate_clips
from updatenet.support.files import write_text

BOX = ("--box", "10,20,20,20")


def test_a_cut_video_is_named(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (96, 72))
    for frame in generate_moving_square(20)[0]:
        writer.write(frame)
    writer.release()
    data = (tmp_path / "v.avi").read_bytes()
    (tmp_path / "v.avi").write_bytes(data[: len(data) * 2 // 3])
    result = run_cli(
        "track", tmp_path / "v.avi", "--box", "10,20,20,20", "--out", tmp_path / "o.txt"
    )
    assert "v.avi: damaged or cut short" in result.error
    assert not (tmp_path / "o.txt").exists()


def test_a_video_is_read_and_drawn_under_an_accented_path(clips, tmp_path):
    source = next(clips.iterdir())
    box = (source / "groundtruth.txt").read_text().split()[0]
    drawn = tmp_path / "données/视频 1/é.mp4"
    result = run_cli("track", source / "video.mp4", "--box", box, "--video", drawn)
    lines = result.out.splitlines()
    assert len(lines) == open_frames(drawn).count() == 60 and lines[0] == box
    x, y, width, _ = map(int, box.split(","))
    blue, _, red = next(open_frames(drawn).read())[y, x : x + width].mean(axis=0)
    assert red > blue + 80


def test_the_frame_size_may_change_midway(tmp_path):
    frames, _ = generate_moving_square(2, (64, 48))
    write_frames(tmp_path, [frames[0], cv2.resize(frames[1], (32, 24))])
    result = run_cli("track", tmp_path, "--box", "10,20,20,20", "--video", tmp_path / "o/v.mp4")
    assert np.isfinite(np.loadtxt(result.out.splitlines(), delimiter=",")).all()
    assert open_frames(tmp_path / "o/v.mp4").count() == 2


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ("1,2,3", "four numbers"),
        ("1,2,1e20,4", "1,2,1e+20,4 is over 10 times as large"),
        ("-1e308,-1e308,1.7e308,1.7e308", "is over 10 times as large"),
        ("1e308,1e308,4,4", "lies outside"),
        ("1,2,1e-20,4", "is empty"),
        ("1,2,inf,4", "1,2,inf,4"),
        ("500,2,4,4@2", "lies outside"),
        ("1,2,4,4@0", "1 <= FIRST <= LAST"),
        ("1,2,4,4@3-2", "1 <= FIRST <= LAST"),
        ("1,2,4,4@", "expected @FIRST"),
        ("1,2,4,4@3", "ended at frame 2, before target 1 starts at frame 3"),
    ],
)
def test_an_invalid_box_is_refused(tmp_path, box, message):
    write_sequence(tmp_path, 2)
    assert message in run_cli("track", tmp_path, "--box", box).error


def test_several_targets_start_and_end_on_their_frames_in_each_format(tmp_path):
    write_sequence(tmp_path, 6)
    late = "--box", "14,20,20,20@3-5"
    header, *lines = run_cli("track", tmp_path, *late, *BOX).out.splitlines()
    assert header == "frame,id,x,y,w,h,presence" and lines[2] == "3,1,14,20,20,20,1"
    rows = np.loadtxt(lines, delimiter=",")
    for target_id, option, numbers in ((1, late, [3, 4, 5]), (2, BOX, [1, 2, 3, 4, 5, 6])):
        alone = np.loadtxt(run_cli("track", tmp_path, *option).out.splitlines(), delimiter=",")
        actual = rows[rows[:, 1] == target_id]
        is_tracked = np.isfinite(alone[:, 0])
        assert actual[:, 0].tolist() == (np.flatnonzero(is_tracked) + 1).tolist() == numbers
        np.testing.assert_allclose(actual[:, 2:6], alone[is_tracked], atol=0.01)
    mot = run_cli("track", tmp_path, *late, *BOX, "--format=mot").out.splitlines()
    assert mot == [f"{line},-1,-1,-1" for line in lines]
    assert "use csv or mot" in run_cli("track", tmp_path, *late, *BOX, "--format=boxes").error
    assert "boxes, mot, csv" in run_cli("track", tmp_path, *BOX, "--format=json").error


def test_a_lost_target_is_reported_and_drawn_in_red(tmp_path):
    frames = [np.roll(frame, 40, (0, 1)) for frame in generate_moving_square(2, (160, 120))[0]]
    write_frames(tmp_path, [*frames, np.full_like(frames[0], 90)])
    drawn = tmp_path / "o/v.avi"
    result = run_cli("track", tmp_path, "--box=50,60,20,20", "--format=csv", "--video", drawn)
    rows = np.loadtxt(result.out.splitlines()[1:], delimiter=",")
    assert (rows[:, 6] < 0.5).tolist() == [False, False, True]
    for row, frame in zip(rows, open_frames(drawn).read(), strict=True):
        x, y, width, _ = row[2:6].round().astype(int)
        _, green, red = frame[y, x : x + width].mean(axis=0)
        assert red > 180 and (green < 80) == (row[6] < 0.5)
        assert frame[: y - 3, :, 2].max() > 130  # the label


def test_an_option_repeated_with_different_values_is_refused(tmp_path):
    assert "--out takes one value" in run_cli("track", tmp_path, *BOX, "--out=a", "--out=b").error
    assert "given 1 and 2" in run_cli("generate", tmp_path, "--seed", 1, "--seed", 2).error
    assert run_cli("generate", tmp_path, "--clips=1", "--clips=1", "--frames=2").code == 0


@pytest.mark.parametrize(
    "name",
    ["unlabeled.txt", "gt/labels.txt", "seqinfo.ini", "a_gt.txt", "a.json", "a.zip", "splits.yaml"],
)
def test_no_file_of_a_dataset_is_overwritten(tmp_path, name):
    write_sequence(tmp_path / "clip", 2)
    write_text(path := tmp_path / name, "[{}]")
    assert "another file" in run_cli("track", tmp_path / "clip", *BOX, "--out", path).error
    assert path.read_text() == "[{}]"


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("source", "option", "name"),
    [
        ("demo-0-000", "--video", "demo-0-000/video.mp4"),
        ("demo-0-000", "--out", "demo-0-000/groundtruth.txt"),
        ("demo-0-000/video.mp4", "--out", "demo-0-000/video.mp4"),
        ("demo-0-000/video.mp4", "--out", "demo-0-000/groundtruth.txt"),
        ("images", "--out", "images/img/0002.png"),
        ("images", "--out", "images/absence.label"),
        ("images", "--video", "images/original.mp4"),
        ("images/img", "--out", "images/groundtruth.txt"),
        ("images", "--out", "weights"),
        ("images", "--out", "rule"),
    ],
)
def test_no_input_is_overwritten(tmp_path, monkeypatch, source, option, name, link):
    monkeypatch.chdir(tmp_path)
    generate_clips(tmp_path, 1, 2, 0)
    write_sequence(tmp_path / "images", 2, images="img")
    for other in ("weights", "rule", "images/absence.label", "images/original.mp4"):
        (tmp_path / other).write_text("content")
    output, expected = tmp_path / name, (tmp_path / name).read_bytes()
    if link:
        (tmp_path / "links").mkdir()
        link(output, output := tmp_path / "links/output")
    result = run_cli("track", source, *BOX, "--weights=weights", "--update=rule", option, output)
    assert f"give {option} another file" in result.error
    assert output.read_bytes() == expected


def test_the_two_outputs_must_be_distinct_files(tmp_path):
    write_sequence(tmp_path, 2)
    (tmp_path / "link").symlink_to("a.mp4")
    outputs = "--out", tmp_path / "link", "--video", tmp_path / "a.mp4"
    assert "both --out and --video" in run_cli("track", tmp_path, *BOX, *outputs).error
    assert "is a directory" in run_cli("track", tmp_path, *BOX, "--out", tmp_path.parent).error


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_rerun_replaces_its_outputs(tmp_path, suffix):
    boxes, video = tmp_path / "boxes.txt", tmp_path / f"drawn.{suffix}"
    for count in (2, 3):
        write_sequence(tmp_path, count)
        assert run_cli("track", tmp_path, *BOX, "--out", boxes, "--video", video).code == 0
        assert len(boxes.read_text().split()) == len(list(open_frames(video).read())) == count


def test_fifos_are_written_to(tmp_path):
    write_sequence(tmp_path / "a", 3)
    boxes, video = fifos = tmp_path / "boxes", tmp_path / "drawn.mp4"
    for fifo in fifos:
        os.mkfifo(fifo)
    readers = [subprocess.Popen(["cp", fifo, fifo.with_stem("copy")]) for fifo in fifos]
    try:
        assert run_cli("track", tmp_path / "a", *BOX, "--out", boxes, "--video", video).code == 0
        assert [reader.wait(timeout=30) for reader in readers] == [0, 0]
    finally:
        for reader in readers:
            reader.kill()
    assert len((tmp_path / "copy").read_text().split()) == 3
    assert open_frames(tmp_path / "copy.mp4").count() == 3


def test_a_trimmed_video_gives_one_box_per_visible_frame():
    case = get_shared_path("cases/trimmed-mp4")
    lines = run_cli("track", case / "video.mp4", "--box", "28,21,22,20").out.splitlines()
    expected = np.loadtxt(case / "expected.txt", delimiter=",")
    np.testing.assert_allclose(np.loadtxt(lines, delimiter=","), expected, atol=5)


def test_generate_replaces_only_its_own_clips(tmp_path):
    for clips, seed in ((2, 0), (1, 0), (1, 1)):
        assert (
            run_cli("generate", tmp_path, "--clips", clips, "--frames=2", "--seed", seed).code == 0
        )
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["demo-0-000", "demo-1-000"]
    (edited := tmp_path / "demo-0-000/groundtruth.txt").write_text("edited")
    assert "demo-0-000/groundtruth.txt" in run_cli("generate", tmp_path, "--frames=2").error
    assert edited.read_text() == "edited"


def test_non_utf8_directory_names_are_written_read_and_reported(tmp_path):
    directory = tmp_path / os.fsdecode(b"caf\xe9")
    generate_clips(directory, 2, 3, 0)
    (directory / "demo-0-001/video.mp4").write_bytes(b"damaged")
    command = [sys.executable, "-m", "updatenet", "check", directory]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2 and "1 valid sequences, 3 frames" in process.stdout
    assert "caf\\udce9/demo-0-001/video.mp4: the video is damaged" in process.stderr


def test_check_stops_on_ctrl_c_while_a_read_blocks(tmp_path):
    write_sequence(tmp_path, 3)
    (fifo := tmp_path / "0002.png").unlink()
    os.mkfifo(fifo)
    process = subprocess.Popen(
        [sys.executable, "-m", "updatenet", "check", tmp_path],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        with fifo.open("wb"):  # returns once `check` has opened the frame
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=30) == 130
    finally:
        process.kill()
