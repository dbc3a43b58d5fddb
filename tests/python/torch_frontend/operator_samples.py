"""Judges each converter on the calls that PyTorch's own OpInfo samples lead to, against PyTorch's results.

The samples run eagerly, with the front end's decompositions. Each call of an operator in the table then becomes a
graph of that one node, and an engine.
"""

import collections
import contextlib
import itertools
import operator
import random
import warnings
from dataclasses import dataclass, field

import torch
from torch import fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import camshaft
from camshaft.torch._builder import Builder, Complex, type_name
from camshaft.torch._conversion import Conversion
from camshaft.torch._decompositions import decompositions
from camshaft.torch._runner import Runner
from camshaft.torch._table import COMPLEX_CONVERTERS, CONVERTERS, name_of

aten = torch.ops.aten

HALF_TYPES = (torch.float16, torch.bfloat16)
# Relative and absolute.
TOLERANCES = {
    torch.float64: (1e-7, 1e-7),
    torch.float32: (1e-4, 1e-4),
    torch.float16: (1e-2, 1e-2),
    torch.bfloat16: (5e-2, 5e-2),
}
# Their other results serve gradients, and are refused if read.
FIRST_RESULT_ONLY = ("batch_norm_legit_no_training", "embedding_bag", "adaptive_max_pool", "fused_rms_norm")
# Their elements are arbitrary, so these samples judge only types and shapes.
ARBITRARY = ("::empty", "::rand", "::native_dropout")


def core_operators():
    """The names of core ATen's overloads, without those for gradients."""
    names = (name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    ops = (getattr(getattr(aten, name.partition(".")[0]), name.partition(".")[2] or "default") for name in names)
    return sorted(op.name() for op in ops if torch.Tag.core in op.tags and "backward" not in op.name())


@dataclass
class Verdict:
    passed: int = 0
    refused: collections.Counter = field(default_factory=collections.Counter)
    wrong: list[str] = field(default_factory=list)


def _siblings(op, args, kwargs):
    """The same call through overloads that Python's own functions never choose."""
    packet, overload = op.overloadpacket, op._overloadname
    scalar = getattr(packet, overload.replace("Tensor", "Scalar"), op) if overload.startswith("Tensor") else op
    if scalar is not op and len(args) == 2 and torch.as_tensor(args[1]).ndim == 0:
        yield scalar, (args[0], torch.as_tensor(args[1]).item()), kwargs
    if op is aten.var.correction and len(args) > 1:
        yield aten.var.dim, (*args[:2], bool(kwargs.get("correction", 1)), kwargs.get("keepdim", False)), {}
    if op is aten.clone.default and args[0].ndim:
        yield from ((each, args[:1], {}) for each in (aten.sym_numel.default, aten.sym_storage_offset.default))
        yield from ((each, (args[0], -1), {}) for each in (aten.sym_size.int, aten.sym_stride.int))
        yield aten.sym_is_contiguous.default, args[:1], {}
    if op is aten.fill_.Scalar:
        yield aten.fill.Scalar, args, {}
    if op is aten.copy_.default:
        yield aten.copy.default, args, {}
    if op is aten.randn.default:
        yield aten.rand.default, args, kwargs
        yield aten.randperm.default, (sum(args[0]),), {}
    if op is aten.squeeze.dims and len(args[1]) == 1:
        yield aten.squeeze.dim, (args[0], args[1][0]), {}
    if op is aten.scatter.src and args[3].numel():
        yield aten.scatter.value, (*args[:3], args[3].flatten()[0].item()), {}
    if op is aten.native_batch_norm.default and args[3] is not None:
        yield aten._native_batch_norm_legit_no_training.default, (*args[:5], *args[6:]), {}
    if op is aten.native_batch_norm.default:
        yield aten._native_batch_norm_legit.no_stats, (*args[:3], True, *args[6:]), {}
    if op is aten._embedding_bag_forward_only.default:
        yield aten._embedding_bag.default, args, kwargs
    if op is aten.im2col.default:
        yield aten.col2im.default, (op(*args), list(args[0].shape[-2:]), *args[1:]), {}
    if op is aten.dropout.default and len(args) == 3:
        yield aten.native_dropout.default, args, {}


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.rules = [], decompositions()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        for call in ((op, args, kwargs), *_siblings(op, args, kwargs)):
            if name_of(call[0]) in CONVERTERS or name_of(call[0]) in COMPLEX_CONVERTERS:
                self.calls.append(call)
        with self:
            result = self.rules[op](*args, **kwargs) if op in self.rules else op.decompose(*args, **kwargs)
        return op(*args, **kwargs) if result is NotImplemented else result


def _one_node(op, args, kwargs, expected):
    graph, tensors = fx.Graph(), []

    def placeholder(tensor):
        node = graph.placeholder(f"x{len(tensors)}")
        node.meta["val"] = tensor
        tensors.append(tensor)
        return node

    node = graph.call_function(op, *pytree.tree_map_only(torch.Tensor, placeholder, (tuple(args), kwargs)))
    node.meta["val"] = expected
    results = [node]
    if isinstance(expected, list | tuple):
        is_partial = any(part in op.name() for part in FIRST_RESULT_ONLY) or op is aten._native_batch_norm_legit.default
        results = [graph.call_function(operator.getitem, (node, i)) for i in range(1 if is_partial else len(expected))]
        for position, result in enumerate(results):
            result.meta["val"] = expected[position]
    graph.output(results)
    return fx.GraphModule({}, graph), tensors, [result.meta["val"] for result in results]


def _run(module, tensors, device):
    """The engine's results, or the reason why there is none."""
    g, given = Builder(), {}

    def declare(tensor):
        if tensor.is_complex():
            return Complex(declare(tensor.resolve_conj().real), declare(tensor.resolve_conj().imag))
        name = f"x{len(given)}"
        given[name] = tensor
        return g.input(name, type_name(tensor.dtype), tensor.shape)

    conversion = Conversion(g)
    results = conversion.run(module, [declare(tensor) for tensor in tensors])
    if conversion.refusals:
        return conversion.refusals[0].reason
    for position, part in enumerate(pytree.tree_leaves(results)):
        g.output(f"y{position}", part)
    outputs = iter(Runner(camshaft.build(g, device=device, tune=False, cache_dir="", threads=1))(given).values())
    return [
        torch.complex(next(outputs), next(outputs)) if isinstance(each, Complex) else next(outputs) for each in results
    ]


def _compare(op, args, actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        ours = ours.cpu()
        theirs = theirs if isinstance(theirs, torch.Tensor) else torch.tensor(theirs, dtype=ours.dtype)
        if any(part in op.name() for part in ARBITRARY):
            ours, theirs = torch.zeros_like(ours), torch.zeros_like(theirs)
        elif op in (aten.topk.default, aten.sort.default) and theirs is expected[1] and theirs.ndim:
            # Among equal elements, any position is right.
            position = 2 if op is aten.topk.default else 1
            axis = args[position] if len(args) > position else -1
            ours, theirs = args[0].gather(axis, ours), expected[0]
        types = [each.dtype.to_real() for each in (theirs, *pytree.tree_leaves(args)) if isinstance(each, torch.Tensor)]
        relative, absolute = (
            max(TOLERANCES.get(each, (0, 0)) for each in types) if theirs.dtype.to_real() in TOLERANCES else (0, 0)
        )
        torch.testing.assert_close(ours, theirs, rtol=relative, atol=absolute, equal_nan=True)


def _computed_in_fp64(op, args, kwargs, expected):
    """PyTorch rounds or overflows between the steps of some 16-bit operators, where engines do not."""
    wide = pytree.tree_map_only(torch.Tensor, lambda x: x.double() if x.dtype in HALF_TYPES else x, args)
    results = pytree.tree_leaves(op(*wide, **kwargs))
    return [result.to(each.dtype) for result, each in zip(results, expected, strict=False)]


def _shown(value):
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return value


def judge(dtypes, samples_each, calls_each, device="cpu", only=""):
    """A verdict for each operator, from `samples_each` of each OpInfo and `calls_each` of each operator and type."""
    from torch.testing._internal.common_methods_invocations import op_db

    verdicts, seen, counts = collections.defaultdict(Verdict), set(), collections.Counter()

    def judge_call(op, args, kwargs):
        tensors = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        text = f"{op.name()}{pytree.tree_map(_shown, (tuple(args), kwargs))}"
        quota = (op, dtype, any(each.is_complex() for each in tensors))
        if text in seen or counts[quota] >= calls_each or "::_assert" in text:
            return
        if any(each.layout != torch.strided or each.dtype == torch.complex32 for each in tensors):
            return
        if name_of(op) not in CONVERTERS and not quota[2] and "fft" not in text:
            return
        try:
            expected = op(
                *pytree.tree_map_only(torch.Tensor, torch.clone, args) if op._schema.is_mutable else args, **kwargs
            )
        except (RuntimeError, TypeError, IndexError):
            return  # PyTorch itself refuses it.
        if isinstance(expected, list) and not expected:
            return
        seen.add(text)
        counts[quota] += 1
        verdict = verdicts[op.name()]
        try:
            module, tensors, expected = _one_node(op, args, kwargs, expected)
            actual = _run(module, tensors, device)
            if isinstance(actual, str):
                verdict.refused[actual] += 1
                return
            try:
                _compare(op, args, actual, expected)
            except AssertionError:
                if dtype not in HALF_TYPES:
                    raise
                _compare(op, args, actual, _computed_in_fp64(op, args, kwargs, expected))
            verdict.passed += 1
        except Exception as error:
            verdict.wrong.append(f"{text}: {error!r}")

    recorder = _Recorder()
    for dtype, info in itertools.product(dtypes, op_db):
        if not info.supports_dtype(dtype, "cpu") or only not in info.name:
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.manual_seed(0)
            random.seed(0)
            # `sample_inputs` would inspect the stack each time, which takes longer than all the rest.
            samples = list(info.sample_inputs_func(info, "cpu", dtype, False))
            for sample in samples[:: -(-len(samples) // samples_each) or 1]:
                # Some of PyTorch's decompositions take fewer cases than its kernels.
                with contextlib.suppress(Exception), torch.inference_mode(), recorder:
                    info.op(sample.input, *sample.args, **sample.kwargs)
                while recorder.calls:
                    with torch.inference_mode():
                        judge_call(*recorder.calls.pop())
    return verdicts
