"""Notices when the weights that engines have copied are changed, without reading them on each call.

A tensor's version counter misses writes through `.data`, which is how many libraries edit weights. So each storage is
marked copy-on-write instead. With no copy alive that costs nothing, and PyTorch clears the mark before anything may
write to it. The elements are read again only then.

Asking PyTorch about each weight takes longer than a small engine runs. So a call first compares the bytes of PyTorch's
own records of the tensors, which hold the mark, and asks only if one differs.
"""

import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from camshaft._core import Error, Snapshot

_is_marked = torch._C._is_cow_tensor
_address = torch._C._data_address
_MOST_INLINE_AXES = 5
"""A TensorImpl keeps the sizes and strides of more axes elsewhere."""

_serials = itertools.count(1)
_marks: "weakref.WeakKeyDictionary[torch.UntypedStorage, int]" = weakref.WeakKeyDictionary()
"""Each marking has a serial number, so that one watch cannot hide a write from another by marking again."""
_latest = 0


def _private_file_mappings() -> list[range]:
    """The addresses at which files are mapped such that a write stays in this process."""
    rows = (line.split() for line in Path("/proc/self/maps").read_bytes().splitlines())
    spans = (span.split(b"-") for span, access, _, _, inode, *_ in rows if access.endswith(b"p") and int(inode))
    return [range(int(start, 16), int(stop, 16)) for start, stop in spans]


def _move_out_of_files(weights: Sequence[torch.Tensor]) -> None:
    """Checkpoints are often mapped, and such storage cannot be marked. So those weights get memory of their own."""
    foreign = [weight for weight in weights if weight.is_cpu and not weight.untyped_storage().resizable()]
    mappings = _private_file_mappings() if foreign else []
    copies: dict[torch.UntypedStorage, torch.UntypedStorage] = {}
    for weight in foreign:
        if any(_address(weight) in mapping for mapping in mappings):
            storage = weight.untyped_storage()
            if storage not in copies:
                copies[storage] = storage.clone()
            with torch.inference_mode(weight.is_inference()):
                empty = weight.data.new_empty(0)
                weight.data = empty.set_(copies[storage], weight.storage_offset(), weight.shape, weight.stride())


def _mark(tensor: torch.Tensor) -> int | None:
    """None where others can write unseen: memory that NumPy or another process shares."""
    global _latest
    storage = tensor.untyped_storage()
    if not storage.resizable() or (tensor.is_cpu and storage.is_shared()):
        return None
    if not _is_marked(tensor) or storage not in _marks:
        torch._lazy_clone(tensor.detach())
        _latest = _marks[storage] = next(_serials)
    return _marks[storage]


def kind_of(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {tuple(tensor.shape)} on {tensor.device}"


def _digest(tensor: torch.Tensor) -> tuple[str, bytes]:
    # Through a copy, since lending the elements would clear the mark.
    elements = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    content = hashlib.sha1(elements.reshape(-1).view(torch.uint8).numpy(), usedforsecurity=False)
    return kind_of(tensor), content.digest()


def _spans(tensor: torch.Tensor) -> list[tuple[int, int]]:
    """The object's pointer to its TensorImpl; that, after its reference count; and the storage's DataPtr."""
    return [
        (id(tensor) + object.__basicsize__, 8),
        (tensor._cdata + 16, 168),
        (tensor.untyped_storage()._cdata + 16, 24),
    ]


@functools.cache
def _require_known_records() -> None:
    """Makes each kind of change, since another build of PyTorch could lay its records out otherwise."""
    edits: list[Callable[[torch.Tensor], object]] = [
        lambda x: x.data.add_(1),
        lambda x: setattr(x, "data", x.clone()),
        lambda x: setattr(x, "data", x.t()),
        lambda x: setattr(x, "data", x.view(torch.int32)),
        lambda x: setattr(x, "data", x.as_strided((2, 2), (2, 1), 1)),
        lambda x: setattr(x, "data", x._neg_view()),
        lambda x: torch.utils.swap_tensors(x, x.clone()),
    ]
    for edit in edits:
        with torch.inference_mode(False):
            x = torch.zeros(3, 2, dtype=torch.float32, device="cpu")[:2].detach()
            torch._lazy_clone(x)
            snapshot = Snapshot([x], [0], _spans(x))
            edit(x)
        if snapshot.matches([x]):
            raise Error(f"changes to weights cannot be noticed in PyTorch {torch.__version__}; use PyTorch 2.11")


def _place(weight: torch.Tensor) -> tuple[Any, ...]:
    return _mark(weight), weight.shape, weight.stride(), weight.storage_offset(), weight.dtype, weight.is_neg()


class Watch:
    """Over the weights at `positions` of a graph's arguments. It keeps no weight alive."""

    def __init__(self, args: Sequence[Any], positions: list[int]) -> None:
        _require_known_records()
        _move_out_of_files([args[i] for i in positions])
        self._positions = positions
        self._digests = {i: _digest(args[i]) for i in positions}
        self._accept(args, {i: _place(args[i]) for i in positions})

    def _accept(self, args: Sequence[Any], places: dict[int, tuple[Any, ...]]) -> None:
        self._places = places
        self._seen: tuple[int, Snapshot] | None = None
        if all(mark is not None and len(shape) <= _MOST_INLINE_AXES for mark, shape, *_ in places.values()):
            spans = [span for i in self._positions for span in _spans(args[i])]
            self._seen = _latest, Snapshot(args, self._positions, spans)

    def is_untouched(self, args: Sequence[Any]) -> bool:
        """Quick, and safe on any thread. If it is false, `changed` knows more."""
        seen = self._seen
        return seen is not None and seen[0] == _latest and seen[1].matches(args)

    def changed(self, args: Sequence[Any]) -> list[int]:
        """The positions of those whose elements are not what they were."""
        if self.is_untouched(args):
            return []
        places = {i: _place(args[i]) for i in self._positions}
        suspects = (i for i, place in places.items() if place[0] is None or place != self._places[i])
        changed = [i for i in suspects if _digest(args[i]) != self._digests[i]]
        if not changed:
            self._accept(args, places)
        return changed
