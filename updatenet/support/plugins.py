"""Importing a user's class, named as `package.module:Class`."""

import pkgutil
import re
import sys
from pathlib import Path

from updatenet.support.errors import UpdateNetError


def is_import_path(text: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*", text) is not None


def is_plugin_path(text: str) -> bool:
    """Return whether `text` is the import path of a class outside this library."""
    return is_import_path(text) and not text.startswith(("updatenet.", "updatenet:"))


def find_import_root(code: Path, import_path: str) -> Path | None:
    """Return the parent of the top-level module of `import_path`, if `code` is or is in it."""
    top_level = import_path.partition(":")[0].partition(".")[0]
    names = top_level, f"{top_level}.py"
    # `pkg/pkg.py` can define `pkg:Class` or `pkg.pkg:Class`.
    components = [path for path in (code, *code.parents) if path.name in names]
    packages = [path for path in components if path.name == top_level]
    matches = packages if "." in import_path else components
    return matches[0].parent if matches else None


def list_import_roots(code: Path, import_path: str) -> list[str]:
    """Return the `sys.path` entries for `import_path`, which the file or package `code` defines."""
    root = find_import_root(code.absolute(), import_path)
    if root is None:
        raise UpdateNetError(
            f"params.yaml: {code} does not define {import_path}; set tracker.code or rule.code to "
            "the file or package that does, or run `updatenet link`"
        )
    # A linked module can import the modules beside the link's target.
    return [str(root), str(find_import_root(code.resolve(), import_path) or root)]


def add_import_root(code: Path, path: str) -> None:
    """Make the import path `path` importable from the file or package `code`, which defines it.

    Does nothing if `path` is a registered name, or a class of this library.
    """
    if is_plugin_path(path):
        for directory in list_import_roots(code, path):
            if directory not in sys.path:
                sys.path.append(directory)


def import_class[Base](path: str, base: type[Base]) -> type[Base]:
    """Import `package.module:Class`, which must be a subclass of `base`."""
    # The path of an installed command does not include the working directory.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        imported = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UpdateNetError(f"{path}: cannot be imported ({error})") from error
    if not (isinstance(imported, type) and issubclass(imported, base)):
        raise UpdateNetError(f"{path}: must be a subclass of {base.__module__}.{base.__name__}")
    return imported
