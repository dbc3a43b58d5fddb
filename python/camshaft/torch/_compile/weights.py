"""Notices when the weights that engines have copied are changed, without reading them on each call.

A tensor's version counter misses writes through `.data`, which is how many libraries edit weights. So each storage is
marked copy-on-write instead. With no copy alive that costs nothing, and PyTorch clears the mark before anything may
write to it. The elements are read again only then.
"""

import hashlib
import itertools
import weakref
from collections.abc import Sequence
from pathlib import Path

import torch

_is_marked = torch._C._is_cow_tensor
_address = torch._C._data_address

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


def _digest(tensor: torch.Tensor) -> bytes:
    # Through a copy, since lending the elements would clear the mark.
    elements = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    return hashlib.sha1(elements.reshape(-1).view(torch.uint8).numpy(), usedforsecurity=False).digest()


class Watch:
    """It keeps no weight alive."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        _move_out_of_files(weights)
        self._digests = [_digest(weight) for weight in weights]
        self._note(weights)

    def _note(self, weights: Sequence[torch.Tensor]) -> None:
        self._places = [(_mark(weight), weight.storage_offset()) for weight in weights]
        self._addresses = list(map(_address, weights))
        self._seen = _latest

    def changed(self, weights: Sequence[torch.Tensor]) -> list[int]:
        """The positions of those whose elements are not what they were."""
        if self._seen == _latest and all(map(_is_marked, weights)) and list(map(_address, weights)) == self._addresses:
            return []
        before = self._places
        self._note(weights)
        suspects = (i for i, place in enumerate(self._places) if place[0] is None or place != before[i])
        changed = [i for i in suspects if _digest(weights[i]) != self._digests[i]]
        if changed:
            self._places, self._seen = before, -1  # Another thread that asks must get the same answer.
        return changed
