"""Separating YAML text from its comments, so that they survive any change to its structure."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode

KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class Comment:
    """A comment, or a blank line.

    Attributes:
        key_path: The key or list item that it belongs to; empty at the end of the document.
        text: The comment with its leading whitespace.
        is_inline: Whether it follows the key on the same line, instead of preceding that line.
    """

    key_path: KeyPath
    text: str
    is_inline: bool


def split_comments(text: str) -> tuple[str, list[Comment]]:
    """Return `text` without comments and blank lines, and those in document order."""
    nodes = list(_iter_nodes(YAML().compose(text), (), set()))
    key_paths = {node.start_mark.line: path for path, node in reversed(nodes) if path}
    scalar_offsets = {
        offset
        for _, node in nodes
        if isinstance(node, ScalarNode)
        for offset in range(node.start_mark.index, node.end_mark.index)
    }
    lines, comments, pending, offset = [], list[Comment](), list[str](), 0
    for line_index, line in enumerate(text.removesuffix("\n").split("\n")):
        matches = re.finditer(r"(^\s*|\s+)(#|$)", line)
        start = next(
            (m.start() for m in matches if offset + m.start(2) not in scalar_offsets), None
        )
        content, comment = (line, "") if start is None else (line[:start], line[start:].rstrip())
        offset += len(line) + 1
        if start != 0:
            lines.append(content)
        if key_path := key_paths.get(line_index):
            comments += [Comment(key_path, pending_text, False) for pending_text in pending]
            comments += [Comment(key_path, comment, True)] if comment else []
            pending = []
        elif start == 0 or comment:
            pending.append(comment)
    comments += [Comment((), pending_text, False) for pending_text in pending]
    return "\n".join(lines) + "\n", comments


def insert_comments(text: str, comments: Iterable[Comment]) -> str:
    """Return `text` with each comment at its key or, if that was removed, at the nearest parent."""
    lines = [*text.removesuffix("\n").split("\n"), ""]
    nodes = reversed(list(_iter_nodes(YAML().compose(text), (), set())))
    line_indices = {path: node.start_mark.line for path, node in nodes} | {(): len(lines) - 1}
    preceding_lines = defaultdict(list)
    for comment in comments:
        key_path = comment.key_path
        while key_path not in line_indices:
            key_path = key_path[:-1]
        if comment.is_inline and key_path:
            lines[line_indices[key_path]] += comment.text
        elif comment.text or key_path == comment.key_path:
            preceding_lines[line_indices[key_path]].append(comment.text)
    return "\n".join(
        item for index, line in enumerate(lines) for item in (*preceding_lines[index], line)
    )


def _iter_nodes(node: Node, key_path: KeyPath, visited: set[int]) -> Iterator[tuple[KeyPath, Node]]:
    """Yield each node in document order. A scalar list item is identified by its value."""
    if id(node) in visited:  # an alias
        return
    visited.add(id(node))
    if isinstance(node, MappingNode):
        for key, value in node.value:
            yield (*key_path, str(key.value)), key
            yield from _iter_nodes(value, (*key_path, str(key.value)), visited)
    elif isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            name = item.value if isinstance(item, ScalarNode) else str(index)
            yield from _iter_nodes(item, (*key_path, name), visited)
    elif isinstance(node, ScalarNode) and node.value:
        yield key_path, node
