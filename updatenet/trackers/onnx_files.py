"""Reading the weights of an ONNX file. Its graph is never run, and no other file is opened."""

from pathlib import Path

import torch
from torch import Tensor

from updatenet.support.errors import UpdateNetError


def is_onnx_path(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def read_initializers(path: Path) -> dict[str, Tensor]:
    """Return the floating-point initializers of the ONNX file `path`, by name, in float32."""
    import onnx  # on use: other weights need neither the package nor its import time

    if not path.is_file():
        raise UpdateNetError(f"{path}: no such file; docs/trackers.md says where to get weights")
    content, types = path.read_bytes(), onnx.TensorProto
    try:
        initializers = onnx.load_model_from_string(content).graph.initializer
        if any(map(onnx.external_data_helper.uses_external_data, initializers)):
            raise UpdateNetError(
                f"{path}: refers to external data files, which are not read; save the model as "
                "one file with onnx.save"
            )
        arrays = {
            str(initializer.name): onnx.numpy_helper.to_array(initializer)
            for initializer in initializers
            if initializer.data_type in (types.FLOAT, types.FLOAT16, types.DOUBLE)
        }
    except UpdateNetError:
        raise
    except Exception as error:  # protobuf, onnx and NumPy each raise their own types
        raise UpdateNetError(
            f"{path}: not an ONNX model: it is damaged, a Git LFS pointer or of another format; "
            "download it again"
        ) from error
    if not arrays:
        raise UpdateNetError(f"{path}: holds no weights; the file is empty or damaged")
    tensors = {name: torch.tensor(array).float() for name, array in arrays.items()}
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise UpdateNetError(f"{path}: {name} holds NaN or infinity; the file is damaged")
    return tensors
