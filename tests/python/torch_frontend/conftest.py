import logging

import pytest
import torch

import camshaft.torch


@pytest.fixture(scope="session", autouse=True)
def _backend():
    """A working tree that pip has not installed has no entry point."""
    if "camshaft" not in torch.compiler.list_backends():
        torch._dynamo.register_backend(camshaft.torch.backend, name="camshaft")


@pytest.fixture(autouse=True)
def _fresh(monkeypatch):
    # pytest would listen to this logger, and PyTorch would then describe every traced tensor to it.
    monkeypatch.setattr(torch._logging._internal, "trace_log", logging.Logger("unheard"))
    torch.manual_seed(0)
    torch.compiler.reset()
    # PyTorch's own convolutions would otherwise round to TF32 on a GPU.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
