"""Frames per second on a GPU, JPEG decoding included. The first pass also captures the graphs."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from benchmarks import training, workloads
from benchmarks.inputs import BIG, NANOTRACK, VITTRACK, Inputs

FRAME_COUNT, PASS_COUNT = 200, 3
TIMEOUT_SECONDS = 240  # no row starts after this, so that the part ends within five minutes
PEER_FRAME_COUNT = 25  # a peer's rate does not depend on the length
ROLLOUT_BATCH_SIZE = 1024
STREAM = "vot-bag"


def measure_passes(work: workloads.Work, pass_count: int) -> list[float]:
    rates = []
    for _ in range(pass_count):
        start_time = time.perf_counter()
        rates.append(work() / (time.perf_counter() - start_time))
    return rates


def format_row(model: str, work: str, rates: list[float], peer_rate: float) -> dict[str, str]:
    return {
        "model": model,
        "work": work,
        "first pass": f"{rates[0]:,.0f}",
        "best pass": f"{max(rates):,.0f}",
        "peer": f"{peer_rate:,.0f}",
        "ratio": f"{max(rates) / peer_rate:.1f}x",
    }


def iter_rows(inputs: Inputs) -> Iterator[dict[str, str]]:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    for row in chain(iter_tracking_rows(inputs), iter_training_rows(inputs)):
        yield row
        if time.monotonic() > deadline:
            yield dict.fromkeys(row, "") | {"model": "any later rows are skipped: out of time"}
            return


def iter_tracking_rows(inputs: Inputs) -> Iterator[dict[str, str]]:
    config, data = inputs.device_config, inputs.write_jpegs(FRAME_COUNT)
    peer_data = inputs.write_jpegs(PEER_FRAME_COUNT)
    for name in (BIG, NANOTRACK, VITTRACK, "siamfc_alexnet"):
        weights, has_opencv_peer = inputs.get_weights(name), name in (NANOTRACK, VITTRACK)
        updatenet = "none" if has_opencv_peer else inputs.write_updatenet(name)
        update = updatenet if name == BIG else "auto"
        # The work, its device configuration and data, and the peer's data and whether it stores.
        cases = {
            "evaluate": (workloads.prepare_evaluation, config, data, (peer_data, False)),
            "one stream": (workloads.prepare_stream, config, data / STREAM, (data / STREAM, False)),
        }
        if name == BIG:
            cases["extract"] = workloads.prepare_extraction, config, data, (peer_data, True)
        if has_opencv_peer:
            wide = replace(config, max_batch_size=ROLLOUT_BATCH_SIZE)
            cases["rollouts"] = workloads.prepare_rollouts, wide, data, (peer_data, False)
        peer_rates = {}
        for label, (prepare, case_config, case_data, peer_case) in cases.items():
            rates = measure_passes(prepare(case_config, weights, update, case_data), PASS_COUNT)
            if peer_case not in peer_rates:
                peer = workloads.prepare_peer(config, weights, updatenet, *peer_case)
                peer_rates[peer_case] = max(measure_passes(peer, 2))
            description = f"{name} + {'UpdateNet' if name == BIG else 'default rule'}"
            yield format_row(description, label, rates, peer_rates[peer_case])


def iter_training_rows(inputs: Inputs) -> Iterator[dict[str, str]]:
    config = inputs.device_config
    for schedule_count in (1, 24):
        rates = measure_passes(
            training.set_up_trainer(config, 512, 4096, schedule_count), PASS_COUNT
        )
        peer_rate = max(measure_passes(training.set_up_peer(config, 512, 4096, 1), 2))
        label = f"training, samples x {schedule_count} schedules"
        yield format_row("UpdateNet, 512 channels", label, rates, peer_rate)
