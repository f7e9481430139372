"""Reference inputs with known results, and variants of each that are generated here."""

import shutil
import zipfile

import numpy as np
import pytest

from tests.helpers import get_shared_path, run_cli, write_boxes, write_frames, write_sequence
from updatenet.data.discovery import discover_sequences
from updatenet.data.layouts import load_dataset
from updatenet.data.location import Location

BOXES = ["10,20,20,20"] * 4


@pytest.mark.parametrize(
    ("case", "command", "expected"),
    [
        ("normalized-boxes", "check dataset", "groundtruth.txt: the boxes are normalized"),
        ("normalized-boxes", "score dataset results", "groundtruth.txt: the boxes are normalized"),
        ("vot-unsupervised", "score dataset results/Tracker/unsupervised", "frame 62 and no reset"),
        ("anno-directory", "score dataset results-incomplete", "nfs_car.txt is missing"),
        ("header-ignored", "score corners results", "xtl,ytl,xbr,ybr"),
        ("header-ignored", "score center results", "cx,cy,w,h"),
        ("header-ignored", "score eight-columns results", "frame,id,x,y,w,h,conf,class"),
        ("similar-result-name", "score dataset results", "Car-1.txt is missing"),
    ],
)
def test_reference_cases_are_rejected(monkeypatch, case, command, expected):
    monkeypatch.chdir(get_shared_path(f"cases/{case}"))
    assert expected in run_cli(*command.split()).error


@pytest.mark.parametrize(
    ("case", "arguments", "expected"),
    [
        ("vot-unsupervised", "dataset results/Tracker --benchmark plain", {"ao": 0.5}),
        ("dropped-sequences", "one-box results --benchmark lasot", {"success": 0.4989}),
        ("otb-split-directories", "dataset results", {"mean_iou": 1}),
        ("anno-directory", "dataset results-complete", {"success": 0.5667, "precision": 1}),
        ("lasot-without-split-file", "dataset results", {"mean_iou": 0.5, "success": 0.4989}),
        ("otb-got10k-results", "dataset results", {"mean_iou": 1, "success": 0.9524}),
        ("vot-downloader-zips", "dataset results", {"accuracy": 1, "failures": 0}),
        ("absence-label", "dataset results", {"ao": 1, "mean_iou": 1}),
        ("absence-label", "dataset results --benchmark got10k", {"ao": 1, "mean_iou": 1}),
        ("got10k-download", "dataset results-val --split val", {"ao": 1}),
    ],
)
def test_reference_cases_are_scored(monkeypatch, case, arguments, expected):
    monkeypatch.chdir(get_shared_path(f"cases/{case}"))
    (actual,) = run_cli("score", *arguments.split(), "--json").json.values()
    assert {metric: actual[metric] for metric in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("dataset", "layout", "sequence_count", "frame_count", "absent_count"),
    [
        ("dropped-sequences/skipped", "plain", 3, 63, 0),
        ("otb-split-directories/dataset", "otb", 2, 20, 0),
        ("vot-downloader-zips/dataset", "vot", 2, 30, 0),
        ("absence-label/dataset", "got10k", 1, 21, 5),
    ],
)
def test_reference_cases_are_loaded(dataset, layout, sequence_count, frame_count, absent_count):
    sequences = load_dataset(get_shared_path(f"cases/{dataset}"))
    present = np.concatenate([sequence.present for sequence in sequences])
    assert [sequence.layout for sequence in sequences] == [layout] * sequence_count
    assert (len(present), (~present).sum()) == (frame_count, absent_count)


def test_the_got10k_download_has_three_splits():
    dataset = get_shared_path("cases/got10k-download/dataset")
    assert [len(load_dataset(dataset, split)) for split in ("train", "val")] == [2, 1]
    (test,) = load_dataset(dataset, "test")
    assert (test.name, test.first_box_only) == ("GOT-10k_Test_000001", True)


def write_annotations(root, *directories, file_name="groundtruth.txt"):
    for directory in directories:
        write_boxes(root / directory / file_name, BOXES)


def discover_names(root, split=None):
    return [entry.name for entry in discover_sequences(root, split)]


def test_directories_are_read_at_any_depth_and_under_any_name(tmp_path):
    write_annotations(tmp_path, "1/2/3/4/5/6/deep", "a.jpg", "b.txt", "c.zip", "images/d")
    (tmp_path / "1/cycle").symlink_to(tmp_path)
    assert discover_names(tmp_path) == ["deep", "a.jpg", "b.txt", "c.zip", "d"]


def test_everything_skipped_is_named(tmp_path, capsys):
    write_annotations(tmp_path, "read", "read/nested", ".hidden")
    write_annotations(tmp_path, "misnamed", file_name="GroundTruth.csv")
    write_annotations(tmp_path, "read", file_name="groundtruth.2.txt")
    write_frames(tmp_path / "category/unannotated/img", [np.zeros((2, 2, 3), np.uint8)] * 2)
    (tmp_path / "unmounted").symlink_to(tmp_path / "missing")
    for name in ("loose.mp4", "packed.tar.gz"):
        (tmp_path / name).touch()
    assert discover_names(tmp_path) == ["read"]
    warnings = capsys.readouterr().err
    expected = "read/nested .hidden misnamed groundtruth.2.txt unannotated unmounted loose packed"
    assert [name for name in expected.split() if name not in warnings] == []


def test_a_listed_sequence_that_is_missing_is_named(tmp_path, capsys):
    write_annotations(tmp_path, "a")
    for name in ("list.txt", "testing_set.txt"):
        (tmp_path / name).write_text("a\nabsent\n")
        assert discover_names(tmp_path) == ["a"]
        assert f"{name}: lists absent" in capsys.readouterr().err


def test_a_zip_is_a_copy_only_within_one_split(tmp_path):
    write_annotations(tmp_path, "test/a")
    for name in ("train.zip", "test.zip"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("./a/groundtruth.txt", "\n".join(BOXES) + "\n")
    entries = discover_sequences(tmp_path)
    assert [(entry.split, bool(entry.directory.zip)) for entry in entries] == [
        ("test", False),
        ("train", True),
    ]


def test_sequences_outside_every_split_join_none(tmp_path, capsys):
    write_annotations(tmp_path, "Training/a", "val_data/b", "test-set/c", "extra/d")
    for split, name in [("train", "a"), ("val", "b"), ("test", "c")]:
        assert discover_names(tmp_path, split) == [name]
        assert "skipped d" in capsys.readouterr().err


def test_lasot_has_its_official_split_without_the_split_file(tmp_path):
    directories = ["airplane/airplane-1", "airplane/airplane-2", "train/train-1", "train/train-2"]
    write_annotations(tmp_path, *directories)
    write_annotations(tmp_path, *directories, file_name="out_of_view.txt")
    assert discover_names(tmp_path, "test") == ["airplane-1", "train-1"]
    assert discover_names(tmp_path, "train") == ["airplane-2", "train-2"]
    assert discover_names(tmp_path / "train/train-1", "train") == ["train-1"]


def test_the_lasot_table_is_the_official_split(scores, tmp_path):
    dataset = shutil.copytree(
        scores / "lasot/dataset", tmp_path / "lasot", copy_function=shutil.copy
    )
    (dataset / "testing_set.txt").unlink()
    assert [entry.official_split for entry in discover_sequences(dataset)] == ["test"] * 280


def test_otb_copies_beside_their_original_count_once(tmp_path):
    for number in (1, 2):
        directories = "Skating2", "Skating2-1", "Skating2-2", "own-1"
        write_annotations(tmp_path, *directories, file_name=f"groundtruth_rect.{number}.txt")
    assert discover_names(tmp_path) == ["Skating2-1", "Skating2-2", "own-1-1", "own-1-2"]


@pytest.mark.parametrize(
    ("directory", "name", "layout"),
    [
        ("own", "a", "anno"),
        ("test", "a", "anno"),
        ("TEST", "a", "trackingnet"),
        ("copy", "a8v0k4Bz_QA_0", "trackingnet"),
    ],
)
def test_an_anno_directory_alone_is_not_trackingnet(tmp_path, directory, name, layout):
    boxes = write_sequence(tmp_path / directory / "frames" / name, truth="../../unused.txt")
    write_boxes(tmp_path / directory / f"anno/{name}.txt", boxes)
    assert [sequence.layout for sequence in load_dataset(tmp_path)] == [layout]


def test_trackingnet_lists_its_zips_once(tmp_path, monkeypatch):
    write_sequence(tmp_path / "video", 4)
    for index in range(20):
        write_boxes(tmp_path / f"TEST/anno/{index}.txt", BOXES)
        shutil.make_archive(tmp_path / f"TEST/zips/{index}", "zip", tmp_path / "video")
    scanned, scan_directory = [], Location.scan_directory

    def record_scan(location):
        scanned.append(location.name)
        return scan_directory(location)

    monkeypatch.setattr(Location, "scan_directory", record_scan)
    assert len(load_dataset(tmp_path / "TEST")) == 20
    assert scanned.count("zips") <= 2


@pytest.mark.parametrize("rows", [BOXES[:1], [BOXES[0], *["nan,nan,nan,nan"] * 3]])
def test_a_sequence_with_one_box_is_named_and_not_scored(tmp_path, rows):
    write_annotations(tmp_path / "data", "labeled")
    write_boxes(tmp_path / "data/unlabeled/groundtruth.txt", rows)
    write_boxes(tmp_path / "results/labeled.txt", BOXES)
    result = run_cli("score", tmp_path / "data", tmp_path / "results")
    assert "1 sequences, 4 frames" in result.out and "unlabeled" in result.err


@pytest.mark.parametrize(
    ("sequence_names", "file_names"),
    [(["a-1", "a_1"], ["A.1"]), (["a-1"], ["a_1", "A.1"]), (["a-1", "A-1"], ["A-1"])],
)
def test_an_ambiguous_result_name_is_missing(tmp_path, sequence_names, file_names):
    write_annotations(tmp_path / "data", *sequence_names)
    for name in file_names:
        write_boxes(tmp_path / f"results/{name}.txt", BOXES)
    assert "a-1.txt is missing" in run_cli("score", tmp_path / "data", tmp_path / "results").error


def score_vot(root, names, rows, *options):
    for name in names:
        write_annotations(root, name)
        (root / name / "sequence").write_text("width=99\nheight=99\n")
        write_boxes(root.parent / f"results/baseline/{name}/{name}_001.txt", rows)
    return run_cli("score", root, root.parent / "results", *options)


@pytest.mark.parametrize(
    ("directory", "names", "expected"),
    [
        ("data", ["agility", "book"], "vot2019 measures, EAO over lengths 46 to 291"),
        ("data", ["bag", "ants1"], "vot2018 measures, EAO over lengths 100 to 356"),
        ("data", ["bag", "birds2"], "vot2016 measures, EAO over lengths 108 to 371"),
        ("VOT2019", ["book"], "vot2019 measures"),
        ("vot2017", ["book"], "vot2018 measures"),
        ("data", ["book"], "vot measures"),
        ("VOT2021", ["agility"], "vot measures"),
        ("data", ["agility", "hand02"], "vot measures"),
    ],
)
def test_the_vot_year_is_identified_or_reported_as_unknown(tmp_path, directory, names, expected):
    result = score_vot(tmp_path / directory, names, [1, *BOXES[1:]])
    assert expected in result.out
    assert ("challenge is unknown" in result.err) == (expected == "vot measures")


@pytest.mark.parametrize(
    "rows",
    [
        [1, *BOXES[:2], "70,70,9,9"],
        [1, *BOXES[:2], "nan,nan,nan,nan"],
        [1, 2, *BOXES[:2]],
        [1, BOXES[0], 1, BOXES[0]],
    ],
)
def test_a_run_that_breaks_the_reset_protocol_is_rejected(tmp_path, rows):
    assert "not a reset-protocol result" in score_vot(tmp_path / "data", ["a"], rows).error


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("benchmark", ["OTB", "LaSOT", "TrackingNet", "GOT-10k", "plain"])
@pytest.mark.parametrize("value", ["1e20", "1e308", "inf"])
def test_a_diverged_prediction_is_a_miss(tmp_path, benchmark, value):
    write_boxes(tmp_path / "data/a/groundtruth.txt", BOXES[:3])
    (tmp_path / "data/a/sequence").write_text("width=99\nheight=99\n")
    write_boxes(tmp_path / "T/a.txt", [*BOXES[:2], f"{value},-{value},{value},{value}"])
    result = run_cli("score", tmp_path / "data", tmp_path / "T", "--benchmark", benchmark, "--json")
    assert result.json["T"]["mean_iou"] == 0.5
