"""Box files and annotations are parsed correctly, or rejected with one line of explanation."""

import numpy as np
import pytest

from tests.helpers import generate_moving_square, run_cli, write_boxes, write_frames, write_sequence
from updatenet import UpdateNetError
from updatenet.data.boxfiles import BOX, POLYGON, read_rows
from updatenet.data.layouts import load_dataset
from updatenet.data.location import Location

PLAIN_TEXT = "1.5,2,30,40\n5,6,70,80.25\n"


def parse_boxes(tmp_path, data):
    (tmp_path / "b.txt").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_rows(Location(tmp_path / "b.txt"), (BOX, POLYGON)).to_regions()[0]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN_TEXT.replace(",", "\t"),
        PLAIN_TEXT.replace(",", "  "),
        PLAIN_TEXT.replace(",", ", "),
        PLAIN_TEXT.replace(",", ";").replace(".", ","),
        PLAIN_TEXT.replace("\n", "\r\n"),
        PLAIN_TEXT.replace("\n", ",\n"),
        "\ufeff" + PLAIN_TEXT,
        "x,y,w,h\n" + PLAIN_TEXT,
        "Exported by my tool\n\nLeft (px);Top (px);Width (px);Height (px)\n" + PLAIN_TEXT,
        "# bb_left bb_top bb_width bb_height\n" + PLAIN_TEXT,
        "Var1,Var2,Var3,Var4\n" + PLAIN_TEXT,
        '"x","y","w","h"\n"1.5","2","30","40"\n"5","6","70","80.25"',
        PLAIN_TEXT + "\n \n\n",
        PLAIN_TEXT.strip(),
    ],
)
def test_separators_headers_and_encodings_are_accepted(tmp_path, text):
    assert parse_boxes(tmp_path, text).tolist() == [[1.5, 2, 30, 40], [5, 6, 70, 80.25]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN_TEXT + "1,2,3\n", "line 3: expected x,y,w,h"),
        (PLAIN_TEXT + "1,2,x,4\n", "line 3"),
        ("1,2,inf,4\n", "line 1"),
        ("#REF!,2,3,4\n" + PLAIN_TEXT, "line 1"),
        ("1,5;2;3;4\n1;2;1.400;4\n", "line 2: a point among decimal commas"),
        ("1,5\t2,5\t3,5\t4,5\n", "line 1: .* decimal commas"),
        ("x1,y1,x2,y2\n" + PLAIN_TEXT, "line 1: the header 'x1,y1,x2,y2'"),
        *(
            (f"{header}\n{PLAIN_TEXT}", "the header")
            for header in (
                "xtl,ytl,xbr,ybr",
                "cx cy w h",
                "# format: x_center, y_center, width, height",
                "# boxes in xyxy format from the detector",
                "# boxes as x1 y1 x2 y2",
                "y,x,h,w",
                "top,left,height,width",
                "x0,y0,x1,y1",
                "ulx;uly;lrx;lry",
                "x,y,h,w",
            )
        ),
        ("frame,id,x,y,w,h,conf,class\n1,1,10,12,22,20,1,1\n", "the header"),
        ("".join(f"{frame},1,10,12,22,20,1,1\n" for frame in (1, 2, 3)), "frame number"),
        ("0.1,0.2,0.3,0.4\n0.9,0.2,0.2,1.02\nnan,nan,nan,nan\n", "normalized"),
        ("10,20,30,40\n0.1,0.2,0.3,0.4\n", "normalized"),
        ("0.1,0.1,0.5,0.1,0.5,0.5,0.1,0.5\n", "normalized"),
        ("1,2,3,4\n1,2,1e20,4\n", "line 2: expected pixel coordinates"),
        (f"1,2,{10**30},4\n", "line 1: expected pixel coordinates"),
        ("1,2,3,4\n1,-,3,4\n", "line 2"),
        ("1,2,3,4\n1,2,3,\n", "line 2"),
        ("1,2,3,\r\n1,2,3,4\r\n", "line 1"),
        ("1,2,3,4\n1,,3,4\n", "line 2"),
        ("1,2,3\n4,5,6,7,8\n", "line 1"),
        (PLAIN_TEXT.encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_box_file_is_rejected(tmp_path, text, cause):
    with pytest.raises(UpdateNetError, match=rf"b\.txt.*{cause}"):
        parse_boxes(tmp_path, text)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["10,20,20,20"] * 2, "a has 3 frames but 2 boxes"),
        (["10,10,0,5"] + ["10,20,20,20"] * 2, "start box of a, 10,10,0,5, is empty"),
        (["500,500,20,20"] * 3, "a, frame 1: the start box 500,500,20,20 lies outside"),
        (["NaN,NaN,NaN,NaN"] * 3, "no box with an area in any frame"),
        ([], "contains no boxes"),
    ],
)
def test_an_invalid_annotation_is_named(tmp_path, rows, cause):
    write_sequence(tmp_path / "a", 3)
    write_boxes(tmp_path / "a/groundtruth.txt", rows)
    error = run_cli("evaluate", tmp_path).error
    assert "groundtruth.txt" in error and cause in error


def test_nan_and_zero_boxes_are_absent_left_out_and_counted(tmp_path):
    boxes = write_sequence(tmp_path / "a")
    boxes[2], boxes[4] = np.nan, 0
    write_boxes(tmp_path / "a/groundtruth.txt", boxes)
    assert load_dataset(tmp_path)[0].present.tolist() == [True, True, False, True, False, True]
    assert run_cli("evaluate", tmp_path, "--json").json["none"]["precision"] == 1
    assert "2 without the target" in run_cli("check", tmp_path).out


def test_missing_frames_or_annotations_are_named(tmp_path):
    write_boxes(tmp_path / "a/groundtruth.txt", ["1,1,5,5"])
    assert "img/, color/" in run_cli("evaluate", tmp_path).error
    write_frames(tmp_path / "b", generate_moving_square()[0])
    assert "no groundtruth.txt in b" in run_cli("evaluate", tmp_path).error
    assert "no such dataset" in run_cli("check", tmp_path / "c").error


@pytest.mark.parametrize(("protocol", "benchmark"), [("one-pass", "plain"), ("reset", "vot")])
def test_tracking_starts_at_the_first_present_frame(tmp_path, protocol, benchmark):
    boxes = write_sequence(tmp_path / "data/a", 16)
    boxes[:2] = np.nan
    write_boxes(tmp_path / "data/a/groundtruth.txt", boxes)
    tracked = run_cli(
        "evaluate", tmp_path / "data", "--protocol", protocol, "--out", tmp_path, "--json"
    ).json
    scored = run_cli(
        "score", tmp_path / "data", tmp_path / "none", "--benchmark", benchmark, "--json"
    ).json
    assert scored["none"]["mean_iou"] == tracked["none"]["mean_iou"] > 0.8
