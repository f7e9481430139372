"""Symbolic links, through which DVC sees code and datasets without a machine's absolute paths."""

import uuid
from pathlib import Path

from updatenet.support.errors import UpdateNetError


def validate_link_path(link: Path, target: Path) -> None:
    """Raise UpdateNetError if creating `link` would replace a file or directory."""
    if link.exists() and not link.is_symlink() and link.resolve() != target.resolve():
        raise UpdateNetError(
            f"{link}: exists and is not a symbolic link; move it, or edit params.yaml instead"
        )


def create_link(link: Path, target: Path) -> None:
    """Atomically create `link`, or replace an existing symbolic link."""
    validate_link_path(link, target)
    if link.resolve() != target.resolve():
        link.parent.mkdir(parents=True, exist_ok=True)
        partial = link.with_name(f".partial-{uuid.uuid4().hex[:8]}")
        partial.symlink_to(target, target_is_directory=target.is_dir())
        partial.replace(link)
