"""Why the stage `choose` selected or rejected each candidate."""

import math
from dataclasses import dataclass

from updatenet.evaluation.comparison import Row
from updatenet.evaluation.statistics import MAX_SAMPLE_SIZE, Difference
from updatenet.evaluation.tables import GAIN, format_difference


def format_sequence_count(count: float) -> str:
    """Return an estimate from `estimate_sample_size`, rounded up to two significant digits."""
    if math.isinf(count):
        return f"over {MAX_SAMPLE_SIZE:,}"
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return f"about {math.ceil(count / step) * step:,}"


@dataclass(frozen=True)
class Selection:
    """The outcome of `choose`.

    Args:
        rule: none, linear, untrained, initial or a stage.
        linear_rate: of the linear baseline.
        candidates: in the order of their tests, from none. Empty if `choose.rule` is last.
    """

    rule: str
    linear_rate: float
    candidates: list[Row]

    @property
    def candidate_name(self) -> str:
        """The name of `rule` among the candidates."""
        return self._linear_name if self.rule == "linear" else self.rule

    def describe_rule(self) -> str:
        descriptions = {
            "none": "no update",
            "linear": f"the linear rule at rate {self.linear_rate}",
            "initial": "the rule of train.initial_rule, without fine-tuning",
            "untrained": "the rule before training",
        }
        return descriptions.get(self.rule, f"the learned rule of stage {self.rule[1:]}")

    def explain(self) -> str:
        """Return why `rule` was selected, and how many more sequences could replace it."""
        if not self.candidates:
            return "It is the last stage: choose.rule is last, so no candidates were compared."
        index = [row["name"] for row in self.candidates].index(self.candidate_name)
        row, later = self.candidates[index], self.candidates[index + 1 :]
        if "reference" not in row:
            return "An earlier version chose it; `dvc repro` records the reasons."
        if row["sequences"] < 2:
            return "One held-out sequence allows no test; add sequences to data.val."
        if self.rule == "none":
            reason = f"On {row['sequences']:.0f} held-out sequences no rule was clearly better."
        else:
            reason = (
                f"On {row['sequences']:.0f} held-out sequences it gains {_format_gain(row)} points "
                "over no update, and passes the t tests against that and the simpler rules."
            )
            if row.get("margin", 0) > 0:
                reason += (
                    f" Its presence is better calibrated than that of {row['reference']}, so it "
                    f"only had to track within {100 * row['margin']:.1f} points of it."
                )
        return f"{reason} {self._describe_closest(later)}".strip()

    def format_rows(self) -> list[dict[str, str]]:
        return [
            {
                "name": row["name"],
                "sequences": f"{row['sequences']:.0f}" if "sequences" in row else "n/a",
                "mean_iou": f"{row['mean_iou']:.4f}",
                GAIN: "baseline" if row["name"] == "none" else _format_gain(row),
                "outcome": self._describe_outcome(row),
            }
            for row in self.candidates
        ]

    @property
    def _linear_name(self) -> str:
        return f"linear:{self.linear_rate}"

    def _is_unused_rate(self, row: Row) -> bool:
        return row["name"].startswith("linear:") and row["name"] != self._linear_name

    def _describe_closest(self, later: list[Row]) -> str:
        """Describe the candidate of `later` that the fewest further sequences would select."""
        if not later:
            return ""
        leading = [
            row for row in later if row["reference_gain"] > 0 and not self._is_unused_rate(row)
        ]
        if not leading:
            if any(row["sequences"] < 2 for row in later):
                return "One sequence allows no test of the stages; add sequences to data.val."
            return "No later candidate exceeds it, so more sequences are unlikely to replace it."
        row = min(leading, key=lambda row: row["more_sequences"])
        return (
            f"The closest to replacing it is {row['name']}, which {_describe_lead(row)} in "
            "data.val would decide that, if the gain and its spread persist."
        )

    def _describe_outcome(self, row: Row) -> str:
        if row["name"] == self.candidate_name:
            return "chosen"
        if row["name"] == "none":
            return "replaced by a later candidate"
        if row.get("dropped"):
            return "dropped early: clearly worse than the best candidate"
        if self._is_unused_rate(row):
            return f"no better than {self._linear_name}"
        if not row.get("reference"):
            return "not chosen"
        if row["more_sequences"] == 0:
            return "passed, and was replaced by a later candidate"
        if row["reference_gain"] <= 0:
            return f"no better than {row['reference']} ({100 * row['reference_gain']:+.1f})"
        return f"{_describe_lead(row)} would decide"


def _format_gain(row: Row) -> str:
    return format_difference(Difference(row["gain"], row["low"], row["high"]))


def _describe_lead(row: Row) -> str:
    return (
        f"exceeds {row['reference']} by {100 * row['reference_gain']:.2f} points, within noise; "
        f"{format_sequence_count(row['more_sequences'])} more sequences"
    )
