"""What every stage does: validate the settings, write to scratch space, publish the outputs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from updatenet.pipeline.datasets import list_linked_outputs
from updatenet.pipeline.dependencies import hash_stage_sources, write_fingerprint
from updatenet.pipeline.params import Params, load_params
from updatenet.pipeline.plugin_sources import (
    add_plugin_import_roots,
    link_plugin_sources,
    share_plugins_with_cluster,
)
from updatenet.pipeline.scratch import open_scratch_directory
from updatenet.pipeline.template import require_current_workspace
from updatenet.support.errors import UpdateNetError, handle_cli_errors
from updatenet.support.files import remove_path
from updatenet.support.fingerprints import hash_json, hash_path

DISTRIBUTED_STAGES = ("truth", "extract", "train", "choose", "evaluate")


@dataclass(frozen=True)
class StageContext:
    """The settings and the scratch directory of a running stage."""

    params: Params
    scratch: Path
    staged_paths: dict[Path, Path] = field(default_factory=dict)

    def prepare_output(self, path: str) -> Path:
        """Return the staging path that is renamed to `path` when the stage succeeds."""
        staged_path = self.scratch / "outputs" / path
        staged_path.parent.mkdir(parents=True, exist_ok=True)
        self.staged_paths[Path(path)] = staged_path
        return staged_path


def load_workspace_params() -> Params:
    """Validate the workspace in the working directory, and return its settings."""
    gc.freeze()
    gc.enable()
    require_current_workspace()
    params = link_plugin_sources(Path())
    if names := list_linked_outputs(Path(), params):
        raise UpdateNetError(
            f"data/{names[0]}: is a link, but also the output of generate.{names[0]} in "
            "params.yaml; run `updatenet link`"
        )
    add_plugin_import_roots(params)
    return params


def _hash_inputs(name: str, params: Params, inputs: tuple[str, ...]) -> dict[str, str]:
    """Return a hash of each setting, source and input that the scratch directory depends on."""
    # A store's metadata identifies everything that it was extracted from.
    paths = [Path(path, "zarr.json") if path.endswith(".zarr") else Path(path) for path in inputs]
    paths.append(params.tracker.weights)
    if missing := [path for path in paths if not path.exists()]:
        raise UpdateNetError(
            f"{missing[0]}: no such file; check params.yaml, `dvc pull` or `dvc repro`"
        )
    return {
        "params.yaml": params.model_dump_json(exclude={"resources"}),
        **hash_stage_sources(name, params),
        **{str(path): hash_path(path) for path in paths},
    }


@contextmanager
def run_stage(name: str, *inputs: str) -> Iterator[StageContext]:
    """Run the body as a stage, and publish its outputs if it succeeds.

    Args:
        name: The stage's name in dvc.yaml, such as "train@s1".
        inputs: The paths that it reads. A run resumes the previous one's scratch directory if
            these, the settings and the stage's sources are unchanged.
    """
    with handle_cli_errors():
        params = load_workspace_params()
        initial_hashes = _hash_inputs(name, params, inputs)
        with open_scratch_directory(name, hash_json(initial_hashes)) as scratch:
            remove_path(scratch / "outputs")
            if name.partition("@")[0] in DISTRIBUTED_STAGES:
                share_plugins_with_cluster(params)
            context = StageContext(params, scratch)
            yield context
            # DVC hashes the inputs after the run, and would pair changed ones with stale outputs.
            for key, value in _hash_inputs(name, load_params(), inputs).items():
                if initial_hashes.get(key) != value:
                    raise UpdateNetError(f"{key} changed while {name} ran; run `dvc repro` again")
            # `dvc repro --single-item` skips the stage that normally writes it.
            write_fingerprint(name, params)
            for path, staged_path in context.staged_paths.items():
                remove_path(path)
                path.parent.mkdir(parents=True, exist_ok=True)
                staged_path.replace(path)
