"""Builds a function of tensors through the PyTorch front end, and judges it by PyTorch."""

import torch

import camshaft
from support import relative_error
from torch_support import Function


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def build(module, inputs, precision="fp16", **options):
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    settings = {"precision": precision, "tune": False, "allow_fallback": False} | options
    return camshaft.build(module.eval(), example_inputs=tuple(inputs), **settings)


def run(engine, inputs):
    feeds = {port.name: x.numpy() for port, x in zip(engine.inputs, inputs, strict=True)}
    return next(iter(engine.run(feeds).values()))


def check(module, *inputs, precision="fp16", **options):
    engine = build(module, inputs, precision, **options)
    with torch.no_grad():
        expected = module(*inputs).numpy()
    assert relative_error(run(engine, inputs), expected) < {"fp32": 1e-5, "fp16": 3e-3}[precision]
    return engine


def kinds(engine):
    return [kind for layer in engine.layers() for kind in layer.kind.split("+")]


def on_gpu(engine):
    return engine.device.id.startswith("cuda")
