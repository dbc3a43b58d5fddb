"""What the tests of the PyTorch front end share."""

import re

import torch
from torch.utils import _pytree as pytree

import camshaft
import camshaft.torch

DEVICE = camshaft.devices()[-1].id if camshaft.devices()[-1].id.startswith("cuda") else "cpu"


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def engine_module(model, example_inputs=None, **options):
    if not isinstance(model, torch.nn.Module) and example_inputs is not None:
        model = Function(model)
    engine = camshaft.build(model, example_inputs=example_inputs, **{"tune": False, **options})
    return camshaft.torch.as_module(engine)


def error_of(actual, expected):
    """The largest relative error among the results, which must have one structure and the same types and shapes."""
    (ours, our_spec), (theirs, their_spec) = pytree.tree_flatten(actual), pytree.tree_flatten(expected)
    assert str(our_spec) == str(their_spec)
    worst = 0.0
    for a, b in zip(ours, theirs, strict=True):
        if not isinstance(b, torch.Tensor):
            assert a == b
            continue
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        a, b = a.detach().cpu().double(), b.detach().cpu().double()
        finite = b.isfinite()
        torch.testing.assert_close(a[~finite], b[~finite], equal_nan=True)
        assert a[finite].isfinite().all()
        worst = max(worst, float((a - b)[finite].norm() / (b[finite].norm() + 1e-30)))
    return worst


def assert_agree(fast, model, *args, tolerance=1e-5, **kwargs):
    """Each gets its own copy of the arguments, and must leave them the same too."""
    ours, theirs = (pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs)) for _ in range(2))
    with torch.no_grad():
        assert error_of(fast(*ours[0], **ours[1]), model(*theirs[0], **theirs[1])) <= tolerance
    assert error_of(ours, theirs) <= tolerance


class Compiled:
    """A model under torch.compile, with what the back end has logged."""

    def __init__(self, model, options=(), **settings):
        self.warnings, self.notes = [], []
        options = {"tune": False, "log": self._log, **dict(options)}
        self._compiled = torch.compile(model, backend="camshaft", options=options, **settings)

    def _log(self, severity, message):
        (self.warnings if severity == "warning" else self.notes).append(message)

    def __call__(self, *args, **kwargs):
        return self._compiled(*args, **kwargs)

    @property
    def engines(self):
        return sum(int(count) for note in self.notes for count in re.findall(r"runs as (\d+) engine", note))
