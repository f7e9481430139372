"""Errors caused by bad input, and their reporting on the command line."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

BAD_INPUT = 2
SYSTEM_FAILURE = 1
INTERRUPTED = 130


class UpdateNetError(Exception):
    """Bad input. The message is one line that names the file and the cause."""


def format_truncated_list(names: Iterable[str], limit: int = 5) -> str:
    """Join the first `limit` names, and append the number of omitted ones."""
    all_names = list(names)
    suffix = f" and {len(all_names) - limit} more" if len(all_names) > limit else ""
    return ", ".join(all_names[:limit]) + suffix


def validate_choice(description: str, value: str, valid: Iterable[str]) -> str:
    choices = list(valid)
    if value not in choices:
        raise UpdateNetError(f"unknown {description} {value!r}; use one of {', '.join(choices)}")
    return value


def print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


@contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Exit with a one-line message instead of a traceback."""
    try:
        yield
    except (UpdateNetError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, UpdateNetError) else SYSTEM_FAILURE)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
