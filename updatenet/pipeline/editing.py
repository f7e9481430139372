"""Changing a YAML file from a command or a flow, with its comments preserved."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from updatenet.pipeline.comments import Comment, insert_comments, split_comments
from updatenet.pipeline.params import COLLECTION_KEYS, Params, build_stage_chain, validate_params
from updatenet.pipeline.template import report_missing_import
from updatenet.support.errors import UpdateNetError
from updatenet.support.files import write_text


def parse_overrides(texts: Iterable[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` arguments, in which VALUE is YAML."""
    overrides = {}
    for text in texts:
        key, separator, value = text.partition("=")
        try:
            overrides[key.strip()] = YAML().load(value)
        except YAMLError:
            separator = ""
        if not separator:
            raise UpdateNetError(f"{text}: expected KEY=VALUE, as in train.epochs=10")
    return overrides


def parse_document(text: str, source: Path | str) -> tuple[Any, list[Comment]]:
    """Return the top-level mapping of YAML `text` and its comments. Errors name `source`."""
    try:
        YAML().load(text)  # so that an error has the line number of `text`
    except YAMLError as error:
        raise UpdateNetError(f"{source}: {' '.join(str(error).split())}") from None
    content, comments = split_comments(text)
    values = _create_yaml().load(content) or CommentedMap()
    if not isinstance(values, dict):
        raise UpdateNetError(f"{source}: expected a mapping, got {values!r:.40}")
    return values, comments


def format_document(values: Any, comments: Iterable[Comment]) -> str:
    """The inverse of `parse_document`."""
    stream = io.StringIO()
    _create_yaml().dump(values, stream)
    return insert_comments(stream.getvalue(), comments)


def _create_yaml() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 100_000, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def edit_params(path: Path, changes: Mapping[str, Any]) -> str:
    """Return the text of params.yaml with `changes` applied and validated.

    Args:
        path: The file to read; it is not written.
        changes: Values by dotted key. The value of `stages` may be the stage count.
    """
    return edit_params_text(path.read_text("utf-8"), changes, path)


def edit_params_text(text: str, changes: Mapping[str, Any], path: Path) -> str:
    """Like `edit_params`, for the content `text`. `path` is for error messages."""
    values, comments = parse_document(text, path)
    assign_params(values, changes, path)
    validate_params(values, path)
    return format_document(values, comments)


def parse_params(text: str, path: Path) -> Params:
    """Like `load_params`, for the content `text`. `path` is for error messages."""
    return validate_params(parse_document(text, path)[0], path)


def update_params(path: Path, changes: Mapping[str, Any]) -> None:
    """Write `changes`, if there are any, to the params.yaml at `path`."""
    if changes:
        write_text(path, edit_params(path, changes))


def assign_params(values: Any, changes: Mapping[str, Any], path: Path) -> None:
    """Set dotted keys in `values`, which was parsed from `path`."""
    for dotted_key, value in changes.items():
        *parents, key = dotted_key.split(".")
        section = values
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = CommentedMap()
            section = section[parent]
            if not isinstance(section, dict):
                raise UpdateNetError(f"{path}: {dotted_key}: {parent} is not a section")
        if dotted_key == "stages" and isinstance(value, int):
            value = build_stage_chain(value)
        if dotted_key in COLLECTION_KEYS and isinstance(value, dict):
            section[key] = {name: _set_flow_style(entry) for name, entry in value.items()}
        else:
            section[key] = _set_flow_style(value)


def _set_flow_style(value: Any) -> Any:
    """Return `value` so that it is written on one line, unless it was parsed with a style."""
    if type(value) not in (dict, list):
        return value
    collection = CommentedMap(value) if isinstance(value, dict) else CommentedSeq(value)
    collection.fa.set_flow_style()
    return collection


__getattr__ = report_missing_import
