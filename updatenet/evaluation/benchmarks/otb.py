"""OTB, and the benchmarks that its toolkit scores: the one-pass metrics, unmodified."""

from updatenet.evaluation.benchmarks.one_pass import OnePassBenchmark


class OTB(OnePassBenchmark):
    """The default benchmark of the layout `name`, and of `other_layouts`."""

    def __init__(self, name: str, *other_layouts: str) -> None:
        self.name, self.layouts = name, (name, *other_layouts)
