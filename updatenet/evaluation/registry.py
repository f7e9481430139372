"""The registry of benchmarks, and the protocols that each one scores."""

import re

from updatenet.data.sequence import VideoSequence
from updatenet.evaluation.benchmarks.base import Benchmark
from updatenet.evaluation.benchmarks.got10k import GOT10k
from updatenet.evaluation.benchmarks.lasot import LaSOT
from updatenet.evaluation.benchmarks.long_term import LongTerm
from updatenet.evaluation.benchmarks.otb import OTB
from updatenet.evaluation.benchmarks.plain import Plain
from updatenet.evaluation.benchmarks.trackingnet import TrackingNet
from updatenet.evaluation.benchmarks.uav123 import UAV123
from updatenet.evaluation.benchmarks.vot import GenericVOT, VOTChallenge
from updatenet.support.errors import UpdateNetError, validate_choice

PROTOCOLS = ("one-pass", "reset", "multi-start")
# "auto" selects the first benchmark that is the default for a dataset and supports the protocol,
# or else the last one that supports the protocol.
BENCHMARKS: dict[str, Benchmark] = {
    benchmark.name: benchmark
    for benchmark in (
        OTB("otb", "anno"),
        LaSOT(),
        TrackingNet(),
        GOT10k(),
        UAV123(),
        OTB("nfs"),
        OTB("tc128"),
        OTB("visdrone"),
        LongTerm(),
        VOTChallenge(2016, (108, 371)),
        VOTChallenge(2017, (100, 356)),
        VOTChallenge(2018, (100, 356)),
        VOTChallenge(2019, (46, 291)),
        GenericVOT(),
        Plain(),
    )
}


def normalize_benchmark_name(name: str) -> str:
    """Return the registry's spelling of a name such as `LaSOT` or `GOT-10k`; others unchanged."""
    keys = {key.replace("-", ""): key for key in ("auto", *BENCHMARKS)}
    return keys.get(re.sub(r"[-_ ]", "", name.lower()), name)


def resolve_benchmark(
    sequences: list[VideoSequence], protocol: str, benchmark: str
) -> tuple[str, Benchmark]:
    """Return the protocol's name and the benchmark, configured for `sequences`.

    Args:
        sequences: the dataset.
        protocol: one of `PROTOCOLS`, or "auto" for the benchmark's default.
        benchmark: a key of `BENCHMARKS` in any letter case, or "auto" for the layout's default.
    """
    validate_protocol_benchmark(protocol, benchmark)
    selected = BENCHMARKS.get(normalize_benchmark_name(benchmark))
    if selected is None:
        candidates = [item for item in BENCHMARKS.values() if protocol in ("auto", *item.protocols)]
        selected = next(
            (item for item in candidates if item.is_default_for(sequences)), candidates[-1]
        )
    return selected.protocols[0] if protocol == "auto" else protocol, selected.configure(sequences)


def validate_protocol_benchmark(protocol: str, benchmark: str) -> None:
    """Raise `UpdateNetError` unless both names are known and `benchmark` scores `protocol`."""
    validate_choice("protocol", protocol, ("auto", *PROTOCOLS))
    name = validate_choice("benchmark", normalize_benchmark_name(benchmark), ("auto", *BENCHMARKS))
    if name != "auto" and protocol not in ("auto", *BENCHMARKS[name].protocols):
        raise UpdateNetError(f"benchmark {name} is not scored on the {protocol} protocol")
