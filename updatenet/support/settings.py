"""Building the `Config` dataclass of a rule or an objective from user-supplied values."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin, get_type_hints

from updatenet.support.errors import UpdateNetError


def declare_range(default: Any, minimum: float = 0, maximum: float = 1) -> Any:
    """Return a dataclass field whose value must lie from `minimum` to `maximum`."""
    return dataclasses.field(default=default, metadata={"range": (minimum, maximum)})


def list_fields(config_class: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(config_class)]


def build_config(config_class: Any, values: Mapping[str, Any], owner: str) -> Any:
    """Return `config_class(**values)`, after checking each key, type and range.

    Args:
        config_class: a dataclass.
        values: the settings that differ from its defaults.
        owner: names the rule or objective in error messages.
    """
    fields = {field.name: field for field in dataclasses.fields(config_class)}
    types, converted = get_type_hints(config_class), {}
    for key, value in values.items():
        if key not in fields:
            valid = f"its settings are {', '.join(fields)}" if fields else "it has none"
            raise UpdateNetError(f"{owner} has no setting {key!r}; {valid}")
        converted[key] = _convert_value(value, types[key], f"{owner}: {key}")
        limits = fields[key].metadata.get("range")
        if limits and not limits[0] <= value <= limits[1]:
            raise UpdateNetError(f"{owner}: {key} is {value}; expected {limits[0]} to {limits[1]}")
    try:
        return config_class(**converted)
    except (TypeError, ValueError) as error:  # a required field, or the class's own check
        raise UpdateNetError(f"{owner}: {error}") from error


def _convert_value(value: Any, annotation: Any, label: str) -> Any:
    """Return `value` as a plain built-in type, which a checkpoint can hold."""
    if get_origin(annotation) is Literal:
        if value not in (choices := get_args(annotation)):
            raise UpdateNetError(f"{label} is {value!r}; expected one of {choices}")
        return choices[choices.index(value)]
    if annotation not in (float, int, bool, str):
        return value
    if (
        not isinstance(value, (int, float) if annotation is float else annotation)
        or isinstance(value, bool) != (annotation is bool)
        or (annotation is float and not math.isfinite(value))
    ):
        raise UpdateNetError(
            f"{label} is {value!r}; expected a value of type {annotation.__name__}"
        )
    return annotation(value)
