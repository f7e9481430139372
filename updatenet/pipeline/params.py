"""The schema of params.yaml. The defaults are the values in the template's params.yaml."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from updatenet.evaluation.registry import BENCHMARKS, PROTOCOLS, validate_protocol_benchmark
from updatenet.pipeline.template import TEMPLATE
from updatenet.support.errors import UpdateNetError, validate_choice
from updatenet.support.limits import MAX_BATCH_SIZE, MAX_SCHEDULES, MAX_STAGES

Count = Annotated[int, Field(ge=1, strict=True)]
Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
Fraction = Annotated[float, Field(ge=0, le=1)]
LearningRate = Annotated[float, Field(gt=0)]
Schedules = Annotated[
    list[tuple[LearningRate, LearningRate]], Field(min_length=1, max_length=MAX_SCHEDULES)
]
# Names go into shell commands and file names.
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]

NO_INITIAL_RULE = Path("updatenet/assets/untrained.txt")  # as `train.initial_rule`
# Sections whose entries the user names. The template's entries apply if the section is missing.
COLLECTION_KEYS = ("generate", "tests", "stages")
# The entries of `evaluate.rules`, besides `linear:RATE`.
EVALUATED_RULES = ("untrained", "stages", "control")
# Settings that are passed to the objective.
OBJECTIVE_KEYS = (
    "extract.search_every",
    "extract.rollout_frames",
    "train.unroll",
    "train.weight_decay",
    "train.constant_rates",
    "train.first_rates",
    "train.later_rates",
    "train.loss",
    "train.target_offset",
    "train.initial",
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TrackerParams(Section):
    weights: Path
    family: str
    code: Path


class HardwareParams(Section):
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
    precision: Literal["auto", "fp32", "bf16", "fp16"]


class ResourceParams(Section):
    lanes: Annotated[Count, Field(le=MAX_BATCH_SIZE)]
    cluster: Annotated[str, Field(pattern=r"^(local|(tcp|tls)://\S+)$")] | None


class ClipParams(Section):
    clips: Annotated[Count, Field(le=10_000)]
    frames: Annotated[Count, Field(ge=2, le=100_000)]
    seed: Seed


class SplitParams(Section):
    path: Path
    sequences: Count | Literal["all"]


class DataParams(Section):
    train: SplitParams
    val: SplitParams


class TestSetParams(Section):
    path: Path
    protocol: str = "auto"
    benchmark: Annotated[str, AfterValidator(str.lower)] = "auto"

    @model_validator(mode="after")
    def validate_protocol_and_benchmark(self) -> Self:
        try:
            validate_protocol_benchmark(
                validate_choice("protocol", self.protocol, ("auto", *PROTOCOLS)),
                validate_choice("benchmark", self.benchmark, ("auto", *BENCHMARKS)),
            )
        except UpdateNetError as error:
            raise ValueError(error) from None
        return self


class MultiStartParams(Section):
    starts: Annotated[Count, Field(le=1000)]
    frames: Count


class StageParams(Section):
    after: str


class ExtractParams(Section):
    linear_rate: Fraction | Literal["auto"]
    restart: bool
    search_every: Count | None
    rollout_frames: Count | None


class RuleParams(Section):
    """The rule's name and source. The rule itself validates every other key."""

    model_config = ConfigDict(extra="allow")

    kind: str
    code: Path

    def get_config(self) -> dict[str, Any]:
        """Return the keys under `rule` that are not null, without `kind` and `code`."""
        return _drop_nulls(self.model_extra or {})


class TrainParams(Section):
    optimizer: Literal["adam", "sgd"]
    epochs: Annotated[Count, Field(le=10_000)]
    batch_size: Annotated[Count, Field(le=4096)]
    momentum: Annotated[Fraction, Field(lt=1)]
    compare_epochs: list[Count] | None
    memory_gb: Annotated[float, Field(gt=0)]
    initial_rule: Path
    objective: str | None
    unroll: Annotated[Count, Field(le=1000)] | None
    weight_decay: Annotated[float, Field(ge=0)] | None
    constant_rates: Schedules | None
    first_rates: Schedules | None
    later_rates: Schedules | None
    loss: Literal["squared", "distance"] | None
    target_offset: Annotated[int, Field(ge=0, strict=True)] | None
    initial: Literal["first", "random"] | None


class ChooseParams(Section):
    rule: Literal["auto", "last"]
    folds: Annotated[Count, Field(ge=2, le=100)]
    train_sequences: Annotated[int, Field(ge=0, strict=True)]
    linear_rates: Annotated[list[Fraction], Field(min_length=1, max_length=MAX_SCHEDULES)]


def _validate_evaluated_rule(name: str) -> str:
    kind, _, rate = name.partition(":")
    with suppress(ValueError):
        if name in EVALUATED_RULES or (kind == "linear" and 0 <= float(rate) <= 1):
            return name
    raise ValueError(
        f"unknown rule {name!r}; use {', '.join(EVALUATED_RULES)}, or linear:RATE with a rate "
        "from 0 to 1"
    )


class EvaluateParams(Section):
    rules: list[Annotated[str, AfterValidator(_validate_evaluated_rule)]]


class ExportParams(Section):
    enabled: Annotated[bool, Field(strict=True)]


class Params(Section):
    seed: Seed
    tracker: TrackerParams
    hardware: HardwareParams
    resources: ResourceParams
    generate: dict[Name, ClipParams]
    data: DataParams
    tests: Annotated[dict[Name, TestSetParams], Field(min_length=1)]
    multi_start: MultiStartParams
    stages: Annotated[dict[Name, StageParams], Field(min_length=1, max_length=MAX_STAGES)]
    extract: ExtractParams
    rule: RuleParams
    train: TrainParams
    choose: ChooseParams
    evaluate: EvaluateParams
    export: ExportParams

    @model_validator(mode="after")
    def validate_stage_chain(self) -> Self:
        actual = {name: dict(stage) for name, stage in self.stages.items()}
        if actual != build_stage_chain(len(self.stages)):
            raise ValueError("stages: must read s1: {after: s0}, s2: {after: s1} and so on")
        return self

    def get_objective_config(self) -> dict[str, Any]:
        """Return the `OBJECTIVE_KEYS` that are not null, keyed by the last part of their names."""
        return _drop_nulls({key.split(".")[-1]: attrgetter(key)(self) for key in OBJECTIVE_KEYS})


def _drop_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def build_stage_chain(stage_count: int) -> dict[str, dict[str, str]]:
    """Return the `stages` section for K = `stage_count`."""
    return {f"s{index + 1}": {"after": f"s{index}"} for index in range(stage_count)}


def read_yaml(path: Path) -> Any:
    """Parse `path` with its comments and key order, so that it can be edited and written back."""
    try:
        return YAML().load(path.read_bytes())
    except YAMLError as error:
        raise UpdateNetError(f"{path}: {' '.join(str(error).split())}") from None


def load_params(path: Path = Path("params.yaml")) -> Params:
    """Read and validate `path`. A missing key or section has the template's value."""
    return validate_params(read_yaml(path), path)


def validate_params(values: Any, path: Path) -> Params:
    """Apply the defaults to `values` and validate them. `path` is for error messages."""
    try:
        # Through JSON, so that a rule receives built-in types and not the YAML parser's subclasses.
        return Params.model_validate(json.loads(json.dumps(apply_defaults(values), default=str)))
    except ValidationError as error:
        raise UpdateNetError(f"{path}: {'; '.join(_describe_errors(error.errors()))}") from None


@cache
def _read_defaults() -> Any:
    return read_yaml(TEMPLATE / "params.yaml")


def apply_defaults(values: Any) -> Any:
    """Return `values` with every missing key or section taken from the template's params.yaml."""
    return _merge_defaults(values, _read_defaults(), key="")


def _merge_defaults(values: Any, defaults: Any, key: str) -> Any:
    if not isinstance(defaults, Mapping) or not isinstance(values, Mapping | None):
        return values
    values = values or {}
    merged = {} if key in COLLECTION_KEYS else dict(defaults)
    for name, value in values.items():
        merged[name] = _merge_defaults(value, defaults.get(name), f"{key}.{name}".lstrip("."))
    return merged


def _describe_errors(problems: Iterable[Any]) -> Iterable[str]:
    for problem in problems:
        # Pydantic appends the branch of a union, such as "constrained-int", to the location.
        parts = [str(part) for part in problem["loc"] if "[" not in str(part)]
        key = ".".join(part for part in parts if not part.startswith("constrained-"))
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "unknown key"
        elif problem["type"] not in ("missing", "value_error"):
            message += f", not {problem['input']!r:.40}"
        yield f"{key}: {message}" if key else message
