"""A restricted reader for `torch.save` files, in the zip format and the pre-1.6 format.

No name in a file is ever imported. Tensors, containers and scalars are rebuilt by the functions
here; an object of any other class becomes a `Placeholder`.
"""

import functools
import io
import pickle
import pickletools
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_MAX_COMPRESSION_RATIO = 10  # torch does not compress, but reads recompressed archives

_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "ComplexDoubleStorage": torch.complex128,
    "ComplexFloatStorage": torch.complex64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "UntypedStorage": torch.uint8,
}
# Packages whose functions construct metadata, such as arrays, timestamps and random states.
_METADATA_PACKAGES = {"collections", "copy_reg", "copyreg", "datetime", "numpy", "re", "torch"}
_METADATA_BUILTINS = {"bytearray", "bytes", "complex", "getattr", "range", "slice", "xrange"}


class _Dictionary(dict[Any, Any]):
    """A dict that discards pickled instance attributes, such as a state dict's `_metadata`."""

    def __setstate__(self, state: Any) -> None:
        pass


class Placeholder(_Dictionary):
    """Substitutes for an object of an unknown class. It keeps the items of a dict subclass."""

    is_constructor = True

    def __init__(self, *arguments: Any) -> None:
        if not self.is_constructor:
            raise pickle.UnpicklingError(f"calls the function {type(self).__name__}")

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def append(self, item: Any) -> None:
        pass


class _NumpyDtype:
    """A pickled `numpy.dtype`. NumPy's own `__setstate__` is unsafe on untrusted input."""

    def __init__(self, code: str, *flags: Any) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]


def read_torch_file(path: Path) -> Any:
    """Return the saved object, with its tensors on the CPU. Damage raises any exception type."""
    size = path.stat().st_size
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        return _read_zip_format(file, size) if is_zip else _read_legacy_format(file, size)


def _read_zip_format(file: IO[bytes], size: int) -> Any:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        content_size = sum(member.file_size for member in members.values())
        if content_size > _MAX_COMPRESSION_RATIO * size:
            raise ValueError(f"expands to {content_size} bytes")
        for member in members.values():
            if member.CRC == 0:  # saved after torch.serialization.set_crc32_options(False)
                del member.CRC
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise ValueError("is big-endian")
        unpickler = _Unpickler(io.BytesIO(archive.read(members["data.pkl"])), content_size)
        content = unpickler.load()
        for key, storage in unpickler.storages.items():
            with archive.open(members[f"data/{key}"]) as member_file:
                _fill_storage(storage, member_file)
        return content


def _read_legacy_format(file: IO[bytes], size: int) -> Any:
    """Read five pickles, then each storage as an int64 element count and its bytes."""
    stream = io.BytesIO(file.read())
    magic_number, _version, _system = (_Unpickler(stream, size).load() for _ in range(3))
    if magic_number != _LEGACY_MAGIC_NUMBER:
        raise ValueError("has no magic number")
    unpickler = _Unpickler(stream, size)
    content = unpickler.load()
    for key in _Unpickler(stream, size).load():
        storage = unpickler.storages.pop(key)
        if int.from_bytes(stream.read(8), "little") != len(storage):
            raise ValueError(f"storage {key} has the wrong size")
        _fill_storage(storage, stream)
    if unpickler.storages:
        raise ValueError("a storage is missing")
    return content


def _fill_storage(storage: Tensor, file: Any) -> None:
    if file.readinto(storage.view(torch.uint8).numpy()) != storage.nbytes:
        raise ValueError("a storage is truncated")


def _validate_opcodes(stream: io.BytesIO, size: int) -> None:
    """Reject lengths and memo indices beyond `size`, which `pickle` would allocate unchecked."""
    start = stream.tell()
    for opcode, argument, _ in pickletools.genops(stream):
        if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > size:
            raise ValueError(f"{opcode.name} {argument} exceeds the file size")
    stream.seek(start)


def _rebuild_scalar(dtype: _NumpyDtype, data: Any = None) -> Any:
    if dtype.code[:1] not in "biuf" or len(dtype.code) != 2:
        return Placeholder()
    buffer = data.encode("latin-1") if isinstance(data, str) else data  # a str in Python 2
    return np.frombuffer(buffer, np.dtype(dtype.code).newbyteorder(dtype.byte_order)).item()  # type: ignore[arg-type]


class _Unpickler(pickle.Unpickler):
    """Unpickles the next object in `stream`, leaving `storages` for the caller to fill.

    Args:
        stream: Positioned at the start of a pickle.
        size: The file size, which limits the total of storage bytes and copied items.
    """

    def __init__(self, stream: io.BytesIO, size: int) -> None:
        _validate_opcodes(stream, size)
        super().__init__(stream, encoding="latin-1")
        self.storages: dict[str, Tensor] = {}
        self._tensors: list[Tensor] = []
        self._size = self._available = size
        self._constructors: dict[str, Callable[..., Any]] = {
            "_codecs.encode": functools.cache(lambda text, _: text.encode("latin-1")),
            "builtins.set": lambda items=(): self._copy_items(set, items),
            "builtins.frozenset": lambda items=(): self._copy_items(frozenset, items),
            "collections.Counter": lambda items=(): self._copy_items(_Dictionary, items),
            "collections.OrderedDict": lambda items=(): self._copy_items(_Dictionary, items),
            "numpy.dtype": lambda *arguments: _NumpyDtype(*arguments),
            "numpy.core.multiarray.scalar": lambda *arguments: _rebuild_scalar(*arguments),
            "numpy._core.multiarray.scalar": lambda *arguments: _rebuild_scalar(*arguments),
            "torch.Size": lambda items: self._copy_items(tuple, items),
            "torch.nn.parameter.Parameter": lambda tensor, *_: tensor,
            "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, values, __: rebuild(*values),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
            "torch._utils._rebuild_tensor": self._rebuild_tensor,
            "torch._utils._rebuild_tensor_v2": self._rebuild_tensor,
        }

    def load(self) -> Any:
        content = super().load()
        # Zero strides pass torch's bounds check, and later opcodes can reshape a tensor.
        if any(tensor.numel() > self._size for tensor in (*self._tensors, *self.storages.values())):
            raise ValueError("a tensor has more elements than the file has bytes")
        return content

    def find_class(self, module: str, name: str) -> Any:
        module = "builtins" if module == "__builtin__" else module
        package = module.partition(".")[0]
        if constructor := self._constructors.get(f"{module}.{name}"):
            return constructor
        if package == "torch" and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        is_constructor = (
            name.rpartition(".")[2].lstrip("_")[:1].isupper()
            or package in _METADATA_PACKAGES
            or (module == "builtins" and name in _METADATA_BUILTINS)
        )
        return type(name, (Placeholder,), {"is_constructor": is_constructor})

    def persistent_load(self, identifier: Any) -> Any:
        if identifier[0] == "module":  # the pre-1.6 format stores a module's class with its source
            return identifier[1]
        _, dtype, key, _device, count, *view = identifier
        if key not in self.storages:
            self._reserve(int(count) * dtype.itemsize)
            self.storages[key] = torch.empty(count, dtype=dtype, device="cpu")
            self.storages[key].view(torch.uint8).numpy()  # makes the storage non-resizable
        if view and view[0]:
            _, offset, count = view[0]
            return self.storages[key][offset : offset + count]
        return self.storages[key]

    def _reserve(self, amount: int) -> None:
        if not 0 <= amount <= self._available:
            raise ValueError("declares more data than the file holds")
        self._available -= amount

    def _copy_items(self, container: Callable[[Iterable[Any]], Any], items: Any) -> Any:
        if not isinstance(items, list | tuple | dict):
            raise ValueError("a container's items are not a list")
        self._reserve(len(items))
        return container(items)

    def _rebuild_tensor(
        self, storage: Tensor, offset: int, shape: Any, strides: Any, *_: Any
    ) -> Tensor:
        tensor = storage.as_strided(shape, strides, storage.storage_offset() + offset)
        self._tensors.append(tensor)
        return tensor
