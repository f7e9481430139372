"""Writing an export: the graphs, `manifest.json` and `runtime.py`."""

from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import torch

from updatenet.engine.backends.export import ExportError
from updatenet.engine.network import Network
from updatenet.engine.planning import is_library_code, list_search_sizes, plan_program
from updatenet.export.bundle import bundle_module
from updatenet.export.tuning import tune_tracker
from updatenet.rules import Rule
from updatenet.rules.registry import get_kind
from updatenet.runtime.program import LOST_THRESHOLD, Program
from updatenet.runtime.session import Session
from updatenet.runtime.versions import hash_tracking_code
from updatenet.support import fingerprints
from updatenet.support.errors import UpdateNetError
from updatenet.support.files import write_json, write_text
from updatenet.trackers import SiameseTracker

_OPTIONAL_PACKAGES = ("onnxruntime", "onnxscript")


class NotExportableError(UpdateNetError):
    """The tracker and the rule run in the engine, but cannot be exported."""


def write_export(tracker: SiameseTracker, rule: Rule, directory: Path) -> None:
    """Write the export of `tracker` and `rule`, in float32, into the existing `directory`."""
    _validate_exportable(tracker, rule)
    # These import the optional packages.
    from updatenet.export import onnx_runtime
    from updatenet.export.graphs import GraphWriter

    tuned = tune_tracker(tracker.cpu()) if is_library_code(tracker) else tracker.cpu()
    network, writer = Network(tracker, tuned, torch.float32), GraphWriter(directory)
    network_key, programs = _hash_network(tracker), list[Program]()
    for size in list_search_sizes(tracker):
        plan = plan_program(network, network_key, rule.cpu(), size, splits_locate=False)
        try:
            programs.append(writer.write_program(plan, f"_search{size}" if programs else ""))
        except ExportError as error:
            raise NotExportableError(
                f"cannot export {error}; use other operators in the tracker or the rule"
            ) from error
    manifest = {
        "format_version": onnx_runtime.FORMAT_VERSION,
        "tracker": tracker.family,
        "rule": get_kind(type(rule)),
        "lost_threshold": LOST_THRESHOLD,
        **Session(programs, tracker.small_target_search).describe(),
        "graphs": writer.signatures,
    }
    write_json(directory / onnx_runtime.MANIFEST_NAME, manifest)
    write_text(directory / "runtime.py", bundle_module(onnx_runtime.__name__))


def _validate_exportable(tracker: SiameseTracker, rule: Rule) -> None:
    for role, owner in (("tracker", tracker), ("rule", rule)):
        if not owner.exportable:
            raise NotExportableError(
                f"the {role} {type(owner).__name__} is not exportable; if its methods are pure "
                "tensor code, set `exportable = True` in its class"
            )
    if missing := [name for name in _OPTIONAL_PACKAGES if not find_spec(name)]:
        raise NotExportableError(
            f"the export needs {' and '.join(missing)}; run `pip install 'updatenet[export]'`"
        )


def _hash_network(tracker: SiameseTracker) -> str:
    """Return a key for the model cache, which covers all that a graph depends on but the rule."""
    code = hash_tracking_code(), fingerprints.hash_path(Path(__file__).parent, "*.py")
    versions = [version(name) for name in ("torch", "onnxscript")]
    return fingerprints.hash_json(tracker.fingerprint, code, versions)
