"""Transfer of a batch between processes with a bounded number of file descriptors."""

import io
import pickle
from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor


class PackedBatch(NamedTuple):
    """PyTorch sends one file descriptor per tensor, so a batch travels as one tensor per dtype."""

    structure: bytes  # the pickled batch, with an index into `layouts` in place of each tensor
    layouts: bytes  # the pickled (dtype, shape, strides, offset) of each tensor
    buffers: dict[torch.dtype, Tensor]


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.tensors: dict[int, tuple[int, Tensor]] = {}  # id -> (index, tensor)

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not Tensor:
            return None
        return self.tensors.setdefault(id(value), (len(self.tensors), value))[0]


class _Unpickler(pickle.Unpickler):
    tensors: list[Tensor]

    def persistent_load(self, index: int) -> Tensor:
        return self.tensors[index]


def pack_batch(batch: Any) -> PackedBatch:
    """Copy the tensors of any picklable `batch` into shared memory, keeping their strides."""
    pickler = _Pickler(stream := io.BytesIO())
    pickler.dump(batch)
    tensors = [tensor for _, tensor in pickler.tensors.values()]
    layouts, sizes = [], Counter[torch.dtype]()
    for tensor in tensors:
        dense = tensor if tensor.is_contiguous() else torch.empty_like(tensor)  # keeps the layout
        layouts.append((tensor.dtype, tuple(tensor.shape), dense.stride(), sizes[tensor.dtype]))
        sizes[tensor.dtype] += tensor.numel()
    buffers = {}
    for dtype, size in sizes.items():
        storage = torch.UntypedStorage._new_shared(max(size, 1) * dtype.itemsize)
        buffers[dtype] = torch.empty(0, dtype=dtype).set_(storage)
    for tensor, (dtype, *layout) in zip(tensors, layouts, strict=True):
        buffers[dtype].as_strided(*layout).copy_(tensor)  # type: ignore[arg-type]
    return PackedBatch(stream.getvalue(), pickle.dumps(layouts), buffers)


def unpack_batch(packed: PackedBatch) -> Any:
    """Rebuild the batch. Its tensors are views of one buffer per dtype, pinned if that was."""
    # Shared memory holds a file descriptor for as long as the caller keeps the batch.
    buffers = {
        dtype: buffer.clone() if buffer.is_shared() else buffer
        for dtype, buffer in packed.buffers.items()
    }
    layouts = pickle.loads(packed.layouts)
    unpickler = _Unpickler(io.BytesIO(packed.structure))
    unpickler.tensors = [buffers[dtype].as_strided(*layout) for dtype, *layout in layouts]
    return unpickler.load()
