"""Scheduling, on the CPU back end and on the batched one that a GPU uses."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import write_boxes, write_frames
from tests.stepping import DEVICES, Recorder, record_runs
from updatenet import UpdateNetError
from updatenet.data.boxes import compute_iou
from updatenet.data.frames import ImageDirectory
from updatenet.data.layouts import load_dataset
from updatenet.data.trajectory import Status
from updatenet.engine import Engine, Job, Observer, Recording, Restart, Run, resolve_device_config
from updatenet.rules import Calibrated, Discriminant, Linear, NoUpdate, Rule
from updatenet.trackers import load_tracker

BACKENDS = ["cpu", "batched", pytest.param("cuda", marks=pytest.mark.gpu)]


def create_engine(backend, max_batch_size=64):
    device = "cuda" if backend == "cuda" else "cpu"
    return Engine(
        load_tracker(), resolve_device_config(device, "fp32", max_batch_size, backend != "batched")
    )


@pytest.fixture(scope="module", params=BACKENDS)
def any_engine(request):
    return create_engine(request.param)


@pytest.fixture(scope="module")
def image_sequences(sequences, tmp_path_factory):
    """As JPEG directories of different frame sizes."""
    root = tmp_path_factory.mktemp("images")
    for index, sequence in enumerate(sequences):
        frames = [frame[: 240 - 10 * index, : 320 - 7 * index] for frame in sequence.frames.read()]
        write_frames(root / sequence.name, frames, "{:04d}.jpg")
        write_boxes(root / sequence.name / "groundtruth.txt", sequence.boxes)
    return load_dataset(root)


def assert_boxes_match(engine, actual, expected):
    """A GPU's kernels depend on the batch size, and SiamFC's boxes are discrete."""
    np.testing.assert_allclose(actual, expected, atol=1e-3 if engine.device_config.is_cpu else 2)


@pytest.mark.parametrize("device", DEVICES)
def test_the_demo_tracker_follows_generated_clips(sequences, device):
    engine, rule = Engine(load_tracker(), resolve_device_config(device)), Linear(rate=0.02)
    jobs = [Job(sequence, [Run(rule, 0, 30)], Recorder()) for sequence in sequences]
    engine.run(jobs)
    overlaps = [compute_iou(job.observer.tracks[0].boxes, job.sequence.boxes[:31]) for job in jobs]
    assert np.mean(overlaps) > 0.6


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("max_batch_size", [1, 64])
def test_a_run_is_the_same_alone_and_among_others(image_sequences, backend, max_batch_size):
    engine, rule = create_engine(backend, max_batch_size), Discriminant()
    runs = [Run(rule, 0, 9), Run(NoUpdate(), 5, 12), Run(rule, 5, 25), Run(rule, 20, 28)]
    jobs = [Job(sequence, runs, Recorder()) for sequence in image_sequences[:2]]
    engine.run(jobs)
    for job in jobs:
        (alone,) = record_runs(engine, job.sequence, runs[2:3]).tracks
        assert_boxes_match(engine, job.observer.tracks[2].boxes, alone.boxes)
        assert all(np.isfinite(track.boxes).all() for track in job.observer.tracks)


@pytest.mark.parametrize("rule", [Discriminant(), Calibrated(every=3)], ids=["flip", "calibration"])
def test_the_batched_back_end_gives_the_cpu_back_ends_boxes(engine, image_sequences, rule):
    def track(engine):
        runs = [Run(rule, 0, 18), Run(rule, 17, 22)]
        jobs = [Job(sequence, runs, Recorder()) for sequence in image_sequences]
        engine.run(jobs)
        return np.concatenate([run.boxes for job in jobs for run in job.observer.tracks])

    np.testing.assert_allclose(track(create_engine("batched")), track(engine), atol=1e-3)


def test_a_rate_of_zero_gives_the_boxes_of_no_update(engine, sequences):
    class Computed(Linear):
        updates = True

    rules = NoUpdate(), Linear(rate=0), Computed(rate=0), Linear(rate=0.5)
    tracks = record_runs(engine, sequences[0], [Run(rule, 0, 20) for rule in rules]).tracks
    none, skipped, computed, half = (track.boxes for track in tracks)
    assert (none == skipped).all() and (none == computed).all() and (none != half).any()


def test_a_failed_run_restarts_from_the_truth_when_the_target_is_back(any_engine, image_sequences):
    sequence = replace(image_sequences[0], hidden=np.isin(np.arange(60), [8, 9]))
    restart = Restart(lambda _, frames, __: np.isin(np.arange(60)[frames], (3, 13)), 5)
    run = Run(Linear(rate=0.1), 0, 14, restart)
    recorder = record_runs(any_engine, sequence, [run], "current")
    (track,) = recorder.tracks
    assert track.status.tolist() == [1, 3, 3, 2, 0, 0, 0, 0, 0, 0, 1, 3, 3, 2, 0]
    assert [frame for _, frame in recorder.arrays["current"]] == [1, 2, 3, 11, 12, 13]
    (fresh,) = record_runs(any_engine, sequence, [Run(run.rule, 10, 13)]).tracks
    assert (track.boxes[10:14] == fresh.boxes).all()
    assert np.isnan(track.boxes[track.status == Status.SKIPPED]).all()


def test_random_runs_absences_and_failures_get_the_protocols_codes(any_engine, image_sequences):
    rng, rule = np.random.default_rng(0), NoUpdate()
    hidden, failed = rng.random(60) < 0.15, rng.random(60) < 0.25
    hidden[20:42] = True
    sequence = replace(image_sequences[0], hidden=hidden)
    restart = Restart(lambda _, frames, __: failed[frames], 3)
    runs = [Run(rule, *sorted(rng.integers(0, 60, 2).tolist()), restart) for _ in range(8)]
    for run, track in zip(runs, record_runs(any_engine, sequence, runs).tracks, strict=True):
        expected, next_start = [], run.first
        for index in range(run.first, run.last + 1):
            if next_start is None:
                expected.append(Status.FAILED if failed[index] else Status.TRACKED)
                next_start = index + 3 if failed[index] else None
            elif index >= next_start and sequence.present[index]:
                expected.append(Status.STARTED)
                next_start = None
            else:
                expected.append(Status.SKIPPED)
        assert track.status.tolist() == expected


def test_a_sparse_recording_has_the_rows_of_a_dense_one(any_engine, image_sequences):
    class SparseRecorder(Observer):
        recordings = Recording("search", 5, 2, is_half=True), Recording("state.mean", 5, 2)

        def record_steps(self, run_index, frames, arrays):
            for name, array in arrays.items():
                rows.setdefault((name, run_index), []).extend(array)

    rule, rows = Discriminant(), {}
    runs = [Run(rule, 0, 24), Run(rule, 18, 26)]
    any_engine.run([Job(image_sequences[0], runs, SparseRecorder())])
    dense = record_runs(any_engine, image_sequences[0], runs, "search", "state.mean").arrays
    assert len(rows) == 4
    for (name, index), actual in rows.items():
        frames = range(runs[index].first + 3, runs[index].last + 1, 5)
        expected = [dense[name][index, frame] for frame in frames]
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)


def test_many_runs_on_a_sequence_cost_one_decode(image_sequences, monkeypatch):
    decoded, read_frame = [], ImageDirectory.read_frame

    def count_and_read(source, index, buffer):
        decoded.append(index)
        return read_frame(source, index, buffer)

    monkeypatch.setattr(ImageDirectory, "read_frame", count_and_read)
    rule = NoUpdate()
    runs = [Run(rule, first, first + 4) for first in (0, 1, 2, 3, 3, 30)]
    record_runs(create_engine("batched", max_batch_size=2), image_sequences[0], runs)
    assert sorted(decoded) == [*range(8), *range(30, 35)]


def test_frames_are_not_kept(engine, image_sequences):
    engine.run([Job(image_sequences[0], [Run(NoUpdate(), 0, 1)], Observer())])
    tracemalloc.start()
    engine.run([Job(image_sequences[0], [Run(NoUpdate(), 0, 59)], Observer())])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 28 * 320 * 240 * 3


def test_a_rule_whose_state_changes_shape_is_named(any_engine, image_sequences):
    class Forgetful(Rule):
        def forward(self, memory, evidence):
            return {"template": memory["template"][:, :1]}

    with pytest.raises(UpdateNetError, match=r"Forgetful: `forward` returned the shapes"):
        record_runs(any_engine, image_sequences[0], [Run(Forgetful(), 0, 3)])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"max_batch_size": 2000}, "1 to 1024"),
        ({"device": "tpu"}, "auto, cpu"),
        ({"precision": "int4"}, "fp32"),
    ],
)
def test_an_impossible_device_configuration_is_refused(arguments, cause):
    with pytest.raises(UpdateNetError, match=cause):
        resolve_device_config(**arguments)
