"""A PyTorch tensor is taken from the engine's GPU, whichever GPU is PyTorch's current one."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import camshaft
from camshaft import _arrays
from support import random, relu


def test_the_tensors_gpu_is_current_while_it_is_shared(monkeypatch):
    current = [0]

    class Tensor:
        def __dlpack__(self, stream, max_version):
            return current[-1], stream

    @contextlib.contextmanager
    def device_of(tensor):
        current.append(1)
        yield
        current.pop()

    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=SimpleNamespace(device_of=device_of)))
    assert _arrays.dlpack_capsule(Tensor(), 7) == (1, 7)
    assert current == [0]


@pytest.mark.skipif(len(camshaft.devices()) < 3, reason="needs two GPUs")
def test_a_tensor_on_the_second_gpu():
    torch = pytest.importorskip("torch")
    x = random(2, 3)
    y = camshaft.build(relu(), device="cuda:1").run({"x": torch.from_numpy(x).to("cuda:1")})["y"]
    assert torch.cuda.current_device() == 0
    np.testing.assert_array_equal(torch.from_dlpack(y).cpu().numpy(), np.maximum(x, 0))
