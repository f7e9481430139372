"""Creating a tracker from a weights file, whose keys identify its family."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from updatenet.support import fingerprints
from updatenet.support.checkpoints import extract_state_dict, hash_state_dict, read_checkpoint
from updatenet.support.errors import UpdateNetError, format_truncated_list, validate_choice
from updatenet.support.plugins import import_class, is_import_path
from updatenet.trackers import dasiamrpn, nanotrack_onnx
from updatenet.trackers.base import SiameseTracker
from updatenet.trackers.nanotrack import NanoTrack
from updatenet.trackers.onnx_files import is_onnx_path, read_initializers
from updatenet.trackers.siamfc import SiamFC
from updatenet.trackers.vittrack import VitTrack
from updatenet.trackers.weights import Weights, WeightsError

DEMO_WEIGHTS = Path(__file__).parent.parent / "assets" / "demo-siamfc.pt"


class Family(NamedTuple):
    key_prefix: str  # of a key that only this family's weights have
    # From the weights, their file's name and the `family` argument of `load_tracker`.
    build: Callable[[Weights, str, str], SiameseTracker]


FAMILIES = {
    "SiamFC": Family("backbone.conv1.", lambda weights, *_: SiamFC(weights)),
    "DaSiamRPN": Family("featureExtract.", dasiamrpn.build_tracker),
    "NanoTrack": Family("ban_head.", lambda weights, *_: NanoTrack(weights)),
    "VitTrack": Family("pos_embed_z", lambda weights, *_: VitTrack(weights)),
}
FAMILY_CHOICES = ("auto", *dasiamrpn.VARIANTS)


def load_tracker(weights: Path | str | None = None, family: str = "auto") -> SiameseTracker:
    """Return a frozen tracker in evaluation mode.

    Args:
        weights: a PyTorch checkpoint or an ONNX file; by default, the demo SiamFC.
        family: `auto`, a DaSiamRPN variant such as `dasiamrpn-vot`, or `package.module:Class`.
    """
    path = DEMO_WEIGHTS if weights is None else Path(weights)
    tensors, files = _read_tensors(path)
    if is_import_path(family):
        tracker = import_class(family, SiameseTracker)(tensors)
        tracker.family = family
    else:
        validate_choice("tracker", family, FAMILY_CHOICES)
        try:
            tracker = _build_tracker(path, tensors, family)
        except WeightsError as error:
            raise UpdateNetError(f"{' and '.join(map(str, files))}: {error}") from None
    tracker.origin = path.absolute(), family
    tracker.weight_files = tuple(file.absolute() for file in files)
    tracker.fingerprint = fingerprints.hash_json(tracker.family, hash_state_dict(tensors))
    return tracker.eval().requires_grad_(False)


def _read_tensors(path: Path) -> tuple[dict[str, Tensor], list[Path]]:
    """Return the state dict, and the files that it was read from, with `path` first."""
    if not is_onnx_path(path):
        return extract_state_dict(path, read_checkpoint(path)), [path]
    initializers = read_initializers(path)
    if part := nanotrack_onnx.detect_part(initializers):
        tensors, sibling = nanotrack_onnx.read_pair(path, part, initializers)
        return tensors, [path, sibling]
    # Scalars are the graph's constants.
    return {key: tensor for key, tensor in initializers.items() if tensor.ndim}, [path]


def _build_tracker(path: Path, tensors: dict[str, Tensor], family: str) -> SiameseTracker:
    weights = Weights(tensors, is_folded=is_onnx_path(path))
    tracker = _detect_family(weights).build(weights, path.name, family)
    if family not in ("auto", tracker.family):
        raise WeightsError(f"holds {tracker.family} weights, not {family}")
    if unused_keys := weights.list_unused_keys():
        raise WeightsError(
            f"keys unknown to {tracker.family}: {format_truncated_list(unused_keys)}"
        )
    return tracker


def _detect_family(weights: Weights) -> Family:
    for family in FAMILIES.values():
        if weights.has_prefix(family.key_prefix):
            return family
    keys = weights.list_unused_keys()
    if weights.has_prefix("update.") or not keys:
        raise WeightsError("holds an update rule or nothing, not a tracker's weights")
    *others, last = FAMILIES
    raise WeightsError(
        f"not {', '.join(others)} or {last} weights (keys: {format_truncated_list(keys, 3)}); "
        "for your own tracker, name its class with --tracker"
    )
