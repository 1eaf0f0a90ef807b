"""Reads a network's published weights without running anything that the file holds.

MTCNN's, Kinetics' and VGGFace2's files date from before torch 1.6. torch 2.16 opens that format only with
`weights_only=False`, which runs whatever a file asks for, so it is read here. It is five pickles (a magic number, a
version, the writer's system, the state dict, the keys of its storages) and then each storage: its length and its bytes.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any, NamedTuple

import safetensors.torch
import torch

from .errors import AvshardsError

_ZIP_START = b"PK\x03\x04"
_OLD_START = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_OLD_HEADER_PICKLES = 3
_OLD_LENGTH_BYTES = 8
_STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class NotTensorsError(AvshardsError):
    """The bytes are no state dict, are cut short, or ask for code to be run."""


def read_tensors(content: bytes) -> dict[str, torch.Tensor]:
    """The named tensors, on the CPU, of a state dict in safetensors or in either format of `torch.save`."""
    try:
        if content.startswith(_OLD_START):
            state = _read_old_format(io.BytesIO(content))
        elif content.startswith(_ZIP_START):
            state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        else:
            state = safetensors.torch.load(content)
        return {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
    except Exception as error:  # a damaged pickle may raise anything
        raise NotTensorsError("it is not a file of plain tensors") from error


class _View(NamedTuple):
    """Where a tensor lies in a storage that has yet to be read. The units are elements."""

    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _InertUnpickler(pickle.Unpickler):
    """Builds containers, numbers, text and `_View`s. It imports nothing, and calls nothing of torch's."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, encoding="utf-8")  # for the names in files that Python 2 wrote
        self.storage_types: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it is given, so each function is a new one that nothing else uses.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda key, offset, shape, strides, *_: _View(key, offset, shape, strides)
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda view, *_: view
            case "torch", _ if name in _STORAGE_TYPES:
                return name
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")

    def persistent_load(self, reference: Any) -> str:
        match reference:
            case "storage", storage_type, key, _device, _length, None:
                self.storage_types[key] = _STORAGE_TYPES[storage_type]
                return key
        raise pickle.UnpicklingError("it refers to something other than a whole storage")


def _read_old_format(stream: io.BytesIO) -> dict[str, torch.Tensor]:
    for _ in range(_OLD_HEADER_PICKLES):
        _InertUnpickler(stream).load()
    unpickler = _InertUnpickler(stream)
    state = unpickler.load()
    keys_in_order = _InertUnpickler(stream).load()
    storages = {key: _read_storage(stream, unpickler.storage_types[key]) for key in keys_in_order}
    # `as_strided` refuses a view that reaches outside its storage.
    return {
        name: storages[view.storage_key].as_strided(view.shape, view.strides, view.offset)
        for name, view in state.items()
        if isinstance(view, _View)
    }


def _read_storage(stream: io.BytesIO, dtype: torch.dtype) -> torch.Tensor:
    length = int.from_bytes(stream.read(_OLD_LENGTH_BYTES), "little")
    content = stream.read(length * dtype.itemsize)
    if length == 0:  # `frombuffer` refuses an empty buffer
        return torch.empty(0, dtype=dtype)
    # `count` makes a file that is cut short raise, and the copy is aligned as torch's own tensors are.
    return torch.frombuffer(bytearray(content), dtype=dtype, count=length).clone()
