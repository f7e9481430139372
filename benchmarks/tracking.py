"""Frames per second through the API, JPEG decoding included, loading and compiling excluded."""

from collections.abc import Iterator

from benchmarks import workloads
from benchmarks.gpu import STREAM
from benchmarks.inputs import BIG, NANOTRACK, VITTRACK, Inputs
from benchmarks.measure import Row, format_comparison, measure_rate

# The number of frames from each of the 20 sequences.
FRAME_COUNTS = {"FDSiamfc_15": 20, "siamfc_alexnet": 4, BIG: 2, NANOTRACK: 60, VITTRACK: 60}


def iter_rows(inputs: Inputs) -> Iterator[Row]:
    for name, frame_count in FRAME_COUNTS.items():
        update = "none" if name in (NANOTRACK, VITTRACK) else inputs.write_updatenet(name)
        setup = inputs.device_config, inputs.get_weights(name), update
        data = inputs.write_jpegs(frame_count)
        stream = inputs.write_jpegs(min(196, 5 * frame_count)) / STREAM
        cases = {
            "evaluate": (workloads.prepare_evaluation, data, False),
            "one stream": (workloads.prepare_stream, stream, False),
        }
        if name == "FDSiamfc_15":
            cases["extract"] = workloads.prepare_extraction, data, True
        for label, (prepare, case_data, stores) in cases.items():
            peer = measure_rate(workloads.prepare_peer, *setup, case_data, stores)
            yield format_comparison(
                f"{name}, {label}", measure_rate(prepare, *setup, case_data), peer
            )
