"""Three-way merges of a user's file with a newer template."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from updatenet.pipeline.comments import Comment
from updatenet.pipeline.editing import format_document, parse_document

_MISSING = object()


def merge_file(name: str, base: str, user: str, template: str) -> tuple[str, list[str]]:
    """Apply the changes from `base` to `user` to `template`.

    Args:
        name: The file's name, whose suffix selects the algorithm.
        base: The text that the user's file was created from.
        user: The text in the workspace.
        template: The text of the installed version.

    Returns:
        The merged text, and the locations of the conflicts, at which `template` takes precedence.
    """
    if user in (base, template):
        return template, []
    if template == base:
        return user, []
    if name.endswith("ignore"):
        lines = _merge_lists(*(text.splitlines() for text in (base, template, user)))
        return "\n".join(lines) + "\n", []
    if name.endswith(".yaml"):
        return _merge_yaml(name, base, user, template)
    return _merge_lines(base, user, template)


def merge_comments(
    base: list[Comment], user: list[Comment], template: list[Comment]
) -> list[Comment]:
    """Return the comments of `template`, followed by those that `user` added to `base`."""
    known_texts = {"", *(comment.text.strip() for comment in (*base, *template))}
    inline_texts = {comment.key_path: comment.text for comment in base if comment.is_inline}
    merged = list(template)
    for comment in user:
        # An inline comment that an earlier merge appended follows the text of the base's.
        suffix = comment.text.removeprefix(inline_texts.get(comment.key_path, ""))
        if comment.text.strip() not in known_texts:
            is_appended = comment.is_inline and suffix.startswith(" #")
            merged.append(replace(comment, text=suffix) if is_appended else comment)
    return merged


def _merge_yaml(name: str, base: str, user: str, template: str) -> tuple[str, list[str]]:
    documents = [parse_document(text, name) for text in (base, user, template)]
    (base_values, user_values, template_values), comments = zip(*documents, strict=True)
    conflicts: list[str] = []
    values = _merge_values(base_values, user_values, template_values, "", conflicts)
    return format_document(values, merge_comments(*comments)), conflicts


def _merge_values(base: Any, user: Any, template: Any, key: str, conflicts: list[str]) -> Any:
    """Merge one YAML value, any version of which may be `_MISSING`. Modifies `template`."""
    if user in (base, template):
        return template
    if isinstance(user, dict) and isinstance(template, dict):
        base = base if isinstance(base, dict) else {}
        for name in list(dict.fromkeys([*template, *user])):
            value = _merge_values(
                base.get(name, _MISSING),
                user.get(name, _MISSING),
                template.get(name, _MISSING),
                f"{key}.{name}".lstrip("."),
                conflicts,
            )
            if value is _MISSING:
                template.pop(name, None)
            else:
                template[name] = value
        return template
    if template == base or user is _MISSING:
        return user
    if isinstance(user, list) and isinstance(template, list):
        return _merge_lists(base if isinstance(base, list) else [], user, template)
    if isinstance(user, list) and isinstance(base, list) and template is _MISSING:
        return _merge_lists(base, user, []) or _MISSING  # the user's own metrics and plots
    conflicts.append(key)
    return template


def _merge_lists(base: list[Any], changed: list[Any], target: list[Any]) -> list[Any]:
    """Return `target` with the removals and additions that turn `base` into `changed`."""
    retained = [item for item in target if item in changed or item not in base]
    return retained + [item for item in changed if item not in base and item not in target]


def _merge_lines(base: str, user: str, template: str) -> tuple[str, list[str]]:
    with tempfile.TemporaryDirectory() as directory:
        for name, text in {"user": user, "base": base, "template": template}.items():
            Path(directory, name).write_text(text, "utf-8")
        command = ["git", "merge-file", "--stdout", "user", "base", "template"]
        result = subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8")
    # A partial merge of source code might not run, so a conflict selects the whole template.
    return (template, ["the same lines"]) if result.returncode else (result.stdout, [])
