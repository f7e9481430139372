"""The VOT challenges, which differ in their sequences and in the lengths that EAO averages over."""

import re
from pathlib import PurePath

import numpy as np

from updatenet.data.sequence import VideoSequence
from updatenet.evaluation.benchmarks.base import Benchmark
from updatenet.evaluation.benchmarks.reset import CURVE_LENGTHS, ResetBenchmark


def _split_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_SEQUENCES_2018 = _split_names("""
    ants1 ants3 bag ball1 ball2 basketball birds1 blanket bmx bolt1 bolt2 book butterfly car1
    conduction1 crabs1 crossing dinosaur drone1 drone_across drone_flip fernando fish1 fish2
    fish3 flamingo1 frisbee girl glove godfather graduate gymnastics1 gymnastics2 gymnastics3
    hand handball1 handball2 helicopter iceskater1 iceskater2 leaves matrix motocross1 motocross2
    nature pedestrian1 rabbit racing road shaking sheep singer2 singer3 soccer1 soccer2 soldier
    tiger traffic wiper zebrafish1
""")
_SEQUENCES_2016 = _SEQUENCES_2018 - _split_names("""
    ants1 ants3 conduction1 crabs1 drone1 drone_across drone_flip flamingo1 frisbee zebrafish1
""") | _split_names(
    "birds2 car2 fish4 gymnastics4 marching octopus pedestrian2 singer1 sphere tunnel"
)
_SEQUENCES_2019 = _SEQUENCES_2018 - _split_names("""
    ants3 bag ball1 blanket bmx bolt2 crossing fish3 motocross2 racing sheep traffic
""") | _split_names(
    "agility ball3 dribble hand2 lamb marathon monkey polo rabbit2 rowing surfing wheel"
)
_SEQUENCES_BY_YEAR = {2016: _SEQUENCES_2016, 2018: _SEQUENCES_2018, 2019: _SEQUENCES_2019}
_EQUIVALENT_YEARS = {2017: 2018}
_DIRECTORY_NAME = re.compile(
    r"vot[-_ ]?(?:st[-_ ]?)?(20\d\d)(?:[-_ ]?st)?(?:\.zip)?", re.IGNORECASE
)


def detect_year(sequences: list[VideoSequence]) -> int | None:
    """Return the challenge that the sequence names or a directory such as `VOT2019` identify."""
    names = {sequence.name for sequence in sequences}
    years = [year for year, year_names in _SEQUENCES_BY_YEAR.items() if names <= year_names]
    if len(years) == 1 and names == _SEQUENCES_BY_YEAR[years[0]]:
        return years[0]
    directories = PurePath(sequences[0].source).parts[-4:-1]
    if matches := list(filter(None, map(_DIRECTORY_NAME.fullmatch, directories))):
        year = _EQUIVALENT_YEARS.get(int(matches[-1][1]), int(matches[-1][1]))
        return year if year in years or not years else None
    return years[0] if len(years) == 1 else None


def _count_frames(sequence: VideoSequence) -> int:
    """Return the number of labeled frames from the target's first box to its last."""
    present = np.flatnonzero(sequence.present)
    return int(sequence.labeled[present[0] : present[-1] + 1].sum())


class VOTChallenge(ResetBenchmark):
    layouts = ("vot",)

    def __init__(self, year: int, eao_lengths: tuple[int, int]) -> None:
        super().__init__(f"vot{year}", eao_lengths)
        self._year = year

    def is_default_for(self, sequences: list[VideoSequence]) -> bool:
        return super().is_default_for(sequences) and detect_year(sequences) == self._year


class GenericVOT(ResetBenchmark):
    """For any other video: EAO lengths run from a third of the median length to the median."""

    layouts = ("vot",)

    def __init__(self, median_length: float = CURVE_LENGTHS[-1]) -> None:
        lengths = np.clip([median_length / 3, median_length], CURVE_LENGTHS[0], CURVE_LENGTHS[-1])
        super().__init__("vot", (int(lengths[0]), int(lengths[1])))

    def configure(self, sequences: list[VideoSequence]) -> Benchmark:
        benchmark = GenericVOT(
            float(np.median([_count_frames(sequence) for sequence in sequences]))
        )
        if self.is_default_for(sequences) and detect_year(sequences) not in _SEQUENCES_BY_YEAR:
            benchmark.caveat = (
                "the VOT challenge is unknown, so EAO uses this dataset's own lengths and is not "
                "comparable with published values; pass --benchmark votYEAR for a challenge's"
            )
        return benchmark
