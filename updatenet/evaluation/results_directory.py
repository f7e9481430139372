"""The output directory of `evaluate`, whose visible results always come from one setup.

A manifest records the setup and each rule's files. It has no timings and no content hashes, so
identical runs write identical manifests. No file is ever deleted: one that would be overwritten
with different content, or that belongs to another setup, moves to `.superseded/N/`.
"""

import itertools
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from updatenet.evaluation.legacy_results import Manifest, infer_manifest
from updatenet.evaluation.tables import TABLE_FILES
from updatenet.support.errors import UpdateNetError, format_truncated_list, print_warning
from updatenet.support.files import (
    is_contained,
    list_relative_files,
    move_files,
    read_json,
    remove_empty_parents,
    remove_path,
    validate_output_directory,
    write_json,
)

MANIFEST_FILE = ".updatenet-evaluate.json"
SUPERSEDED_DIRECTORY = ".superseded"
_STAGING_DIRECTORY = ".partial-evaluate"
_LOCK_FILE = ".updatenet-evaluate.lock"


@dataclass(frozen=True)
class ResultsDirectory:
    """The destination of one run of `evaluate`.

    Args:
        path: the directory; created if missing.
        setup: everything but the rule that results depend on, as JSON values.
        rule_directories: the directory names of this run's rules.
    """

    path: Path
    setup: Mapping[str, Any]
    rule_directories: frozenset[str]

    def validate(self) -> None:
        """Raise `UpdateNetError` before tracking if the results could not be published."""
        validate_output_directory(self.path)
        manifest = self._read_manifest()
        new_directories = self.rule_directories - manifest["rules"].keys()
        occupied = [name for name in sorted(new_directories) if _is_occupied(self.path / name)]
        self._reject_foreign_files([*TABLE_FILES, *occupied], manifest)

    @contextmanager
    def publish(self) -> Iterator[Path]:
        """Yield a staging directory, whose files move into `path` on success."""
        from filelock import FileLock  # imports asyncio, which is slow

        self.path.mkdir(parents=True, exist_ok=True)
        staging = self.path / _STAGING_DIRECTORY
        with FileLock(self.path / _LOCK_FILE):
            remove_path(staging)  # left by a killed run
            staging.mkdir()
            try:
                yield staging
                self._publish_files(staging)
            finally:
                remove_path(staging)

    def _read_manifest(self) -> Manifest:
        path = self.path / MANIFEST_FILE
        if not path.exists():
            return infer_manifest(self.path)
        try:
            manifest = read_json(path)
            is_inside = all(map(is_contained, _list_files(manifest)))
            if is_inside and isinstance(manifest["setup"], dict):
                return manifest
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise UpdateNetError(f"{path}: damaged; delete it, or choose another --out")

    def _reject_foreign_files(self, names: Collection[str], manifest: Manifest) -> None:
        own_files = set(_list_files(manifest))
        foreign = [
            name for name in names if name not in own_files and os.path.lexists(self.path / name)
        ]
        if foreign:
            raise UpdateNetError(
                f"{self.path}: would overwrite {format_truncated_list(foreign)}, which `updatenet "
                "evaluate` did not write; move the files or choose another --out"
            )

    def _publish_files(self, staging: Path) -> None:
        staged = list_relative_files(staging)
        previous = self._read_manifest()
        self._reject_foreign_files(staged, previous)
        # A manifest inferred from an earlier release has only some of the keys.
        changed_keys = [
            key for key, value in previous["setup"].items() if self.setup.get(key) != value
        ]
        retained = {
            name: rule_files
            for name, rule_files in previous["rules"].items()
            if not changed_keys and name not in self.rule_directories
        }
        rules = retained | {
            name: _filter_rule_files(staged, name) for name in sorted(self.rule_directories)
        }
        if unrecorded := sorted(retained.keys() & previous.get("unrecorded", ())):
            print_warning(
                f"{self.path}: version 0.2 did not record the setup of {', '.join(unrecorded)}; "
                "evaluate these rules again if their weights, data or protocol may differ"
            )
        stale = set(_list_files(previous)).difference(
            *retained.values(),
            (name for name in staged if _has_same_content(staging / name, self.path / name)),
        )
        # Each step leaves a manifest that owns every file, so that a killed run can be repeated.
        write_json(self.path / MANIFEST_FILE, previous)
        self._supersede_files(stale, changed_keys)
        manifest = {"setup": self.setup, "tables": TABLE_FILES, "rules": rules}
        write_json(self.path / MANIFEST_FILE, manifest)
        move_files(staged, staging, self.path)

    def _supersede_files(self, names: Collection[str], changed_keys: list[str]) -> None:
        names = sorted(name for name in names if os.path.lexists(self.path / name))
        backups = (self.path / SUPERSEDED_DIRECTORY / str(number) for number in itertools.count(1))
        backup = next(path for path in backups if not path.exists())
        move_files(names, self.path, backup)
        for name in names:
            remove_empty_parents(self.path, name)
        if rule_names := sorted({Path(name).parts[0] for name in names}.difference(TABLE_FILES)):
            cause = f"another {' and '.join(changed_keys)}" if changed_keys else "other content"
            print_warning(
                f"{self.path}: moved earlier results with {cause} ({', '.join(rule_names)}) "
                f"to {backup}"
            )


def _list_files(manifest: Manifest) -> list[str]:
    rule_files = (name for files in manifest["rules"].values() for name in files)
    return [*manifest["tables"], *rule_files]


def _filter_rule_files(names: list[str], directory_name: str) -> list[str]:
    archive_name, prefix = f"{directory_name}.zip", f"{directory_name}/"
    return [name for name in names if name == archive_name or name.startswith(prefix)]


def _is_occupied(path: Path) -> bool:
    return any(path.rglob("*.txt")) if path.is_dir() else os.path.lexists(path)


def _has_same_content(staged: Path, existing: Path) -> bool:
    return existing.is_file() and staged.read_bytes() == existing.read_bytes()
