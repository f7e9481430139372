"""NanoTrack V2 as OpenCV's users have it: one ONNX file for the backbone, and one for the head."""

import re
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from updatenet.support.errors import UpdateNetError, format_truncated_list
from updatenet.trackers.onnx_files import is_onnx_path, read_initializers

MAX_SIBLING_BYTES = 2**24  # larger files in the directory are other models, and are not read
_FOLDED_KEY = re.compile(r"onnx::Conv_(\d+)")
_MARKER_KEYS = {
    "backbone": "features.1.conv.3.fc.0.weight",
    "head": "corr_pw_cls.CA_layer.fc1.weight",
}
_KEY_PREFIXES = {"backbone": "backbone.", "head": "ban_head."}
# The convolutions that the exporter renamed when it folded their BatchNorm, in its order.
_FOLDED_LAYERS = {
    "backbone": [
        *("features.0.0", "features.1.conv.0", "features.1.conv.4"),
        *(f"features.{block}.conv.{index}" for block in range(2, 9) for index in (0, 3, 7)),
    ],
    "head": [
        *(
            f"corr_pw_{b}.conv_{source}.0"
            for b in ("reg", "cls")
            for source in ("kernel", "search")
        ),
        *(f"{tower}_pw_tower.{index}" for tower in ("cls", "bbox") for index in range(1, 24, 4)),
    ],
}


def detect_part(initializers: dict[str, Tensor]) -> str | None:
    """Return "backbone" or "head", or None for another model."""
    return next((part for part, key in _MARKER_KEYS.items() if key in initializers), None)


def read_pair(
    path: Path, part: str, initializers: dict[str, Tensor]
) -> tuple[dict[str, Tensor], Path]:
    """Return both files' tensors under the keys of `nanotrackv2.pth`, and the other file's path.

    Args:
        path: either file.
        part: the result of `detect_part` for it.
        initializers: its tensors.
    """
    tensors = _rename_keys(path, part, initializers)
    other_part = "head" if part == "backbone" else "backbone"
    sibling = _find_sibling(path, part, other_part)
    return tensors | _rename_keys(sibling, other_part, read_initializers(sibling)), sibling


def _find_sibling(path: Path, part: str, other_part: str) -> Path:
    """Return the file whose name differs only in the part, or else the only one of `other_part`."""
    files = sorted(file for file in path.parent.iterdir() if is_onnx_path(file) and file.is_file())
    expected_name = path.name.lower().replace(part, other_part)
    candidates = [file for file in files if file.name.lower() == expected_name != path.name.lower()]
    if len(candidates) == 1 and detect_part(read_initializers(candidates[0])) == other_part:
        return candidates[0]
    candidates = [file for file in files if _holds_part(file, other_part)]
    if not candidates:
        raise UpdateNetError(
            f"{path}: holds NanoTrack's {part} only; put nanotrack_{other_part}_sim.onnx in the "
            "same directory"
        )
    if len(candidates) > 1:
        names = format_truncated_list(file.name for file in candidates)
        raise UpdateNetError(
            f"{path}: several files beside it hold NanoTrack's {other_part} ({names}); keep one, "
            "or name the pair NAME_backbone.onnx and NAME_head.onnx"
        )
    return candidates[0]


def _holds_part(path: Path, part: str) -> bool:
    with suppress(UpdateNetError, OSError):  # an unrelated file that is unreadable
        is_small = path.stat().st_size <= MAX_SIBLING_BYTES
        return is_small and detect_part(read_initializers(path)) == part
    return False


def _rename_keys(path: Path, part: str, initializers: dict[str, Tensor]) -> dict[str, Tensor]:
    matches = filter(None, map(_FOLDED_KEY.fullmatch, initializers))
    folded_keys = [match[0] for match in sorted(matches, key=lambda match: int(match[1]))]
    keys = [f"{layer}.{kind}" for layer in _FOLDED_LAYERS[part] for kind in ("weight", "bias")]
    if len(folded_keys) != len(keys):
        raise UpdateNetError(
            f"{path}: has {len(folded_keys)} onnx::Conv tensors; expected the {len(keys)} of "
            f"NanoTrack V2's {part}. For V3, use nanotrackv3.pth"
        )
    renamed = dict(zip(folded_keys, keys, strict=True))
    return {
        _KEY_PREFIXES[part] + renamed.get(key, key): tensor
        for key, tensor in initializers.items()
        if tensor.ndim  # scalars are the graph's constants
    }
