"""Reading and writing torch files without running code from them."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from updatenet.support import fingerprints
from updatenet.support.errors import UpdateNetError, format_truncated_list
from updatenet.support.files import write_atomically
from updatenet.support.torch_format import Placeholder, read_torch_file

# Keys under which training scripts store the model, as opposed to a copy such as `model_ema`.
_MODEL_KEYS = {"model", "model_state", "model_state_dict", "module", "net", "network", "weights"}
# DataParallel prefixes every key; torch.compile also wraps submodules.
_WRAPPER_PREFIXES = re.compile(r"^(?:module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
_MAX_NESTING_DEPTH = 3


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return the dict saved in `path`. Objects other than plain data become placeholders."""
    if not path.is_file():
        raise UpdateNetError(f"{path}: no such file; docs/trackers.md says where to get weights")
    try:
        content = read_torch_file(path)
    except PermissionError:
        raise
    except Exception as error:  # unpickling damaged input can raise any exception type
        raise UpdateNetError(
            f"{path}: not a PyTorch checkpoint of plain tensors: it is damaged, of another "
            "format, or holds code; save the model's state_dict() with torch.save"
        ) from error
    if not isinstance(content, dict) or (isinstance(content, Placeholder) and not content):
        raise UpdateNetError(
            f"{path}: holds a {type(content).__name__}, not a state dict; save the model's "
            "state_dict() with torch.save"
        )
    return content


def write_checkpoint(path: Path, content: Mapping[str, Any]) -> None:
    # Saved to a file, the archive would record that file's temporary name.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with write_atomically(path) as partial:
        partial.write_bytes(buffer.getvalue())


def extract_state_dict(path: Path, content: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return the model's tensors, without the prefixes of DataParallel and torch.compile.

    Args:
        path: The checkpoint file, for error messages.
        content: The result of `read_checkpoint`: a state dict, or a dict that contains one.
    """
    tensors = {}
    for key, value in _find_state_dict(path, content, _MAX_NESTING_DEPTH).items():
        if isinstance(value, Tensor):
            name = _WRAPPER_PREFIXES.sub("", str(key))
            if name in tensors:
                raise UpdateNetError(f"{path}: {name} occurs with and without a wrapper's prefix")
            if not value.isfinite().all():
                raise UpdateNetError(f"{path}: {name} holds NaN or infinity; its training diverged")
            tensors[name] = value
    return tensors


def _find_state_dict(path: Path, content: Mapping[Any, Any], depth: int) -> Mapping[Any, Any]:
    """Return the mapping that holds the model's tensors, at most `depth` levels down."""
    children = {str(key): value for key, value in content.items() if isinstance(value, Mapping)}
    if depth > 0 and "state_dict" in children:
        return _find_state_dict(path, children["state_dict"], depth - 1)
    if depth == 0 or _has_parameters(content, 0):
        return content
    keys = [
        key
        for key, child in children.items()
        if not key.lower().startswith("optim") and _has_parameters(child, depth - 1)
    ]
    keys = [key for key in keys if key.lower() in _MODEL_KEYS] or keys
    if len(keys) > 1:
        raise UpdateNetError(
            f"{path}: holds several state dicts ({format_truncated_list(keys)}); save the one to "
            "use by itself with torch.save"
        )
    return _find_state_dict(path, children[keys[0]], depth - 1) if keys else content


def _has_parameters(content: Mapping[Any, Any], depth: int) -> bool:
    """Return whether a tensor has a name such as `conv.weight`, at most `depth` levels down."""
    return any(
        depth > 0 and _has_parameters(value, depth - 1)
        if isinstance(value, Mapping)
        else isinstance(value, Tensor) and ("." in str(key) or key == "weight")
        for key, value in content.items()
    )


def hash_state_dict(tensors: Mapping[str, Tensor]) -> str:
    """Hash the names and float32 values, independently of the file format."""
    return fingerprints.hash_json(
        {
            key: fingerprints.hash_bytes([value.detach().cpu().float().numpy().tobytes()])
            for key, value in tensors.items()
            if not key.endswith("num_batches_tracked")
        }
    )
