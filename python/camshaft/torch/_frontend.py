"""What `camshaft.build` calls for a module, an exported program or a .pt2 file."""

import os
from typing import Any

import sympy
import torch
from torch import nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from camshaft._core import Error
from camshaft._frontends import Imported, Request
from camshaft._images import ImageOptions
from camshaft._info import ShapeRange
from camshaft.torch import _export
from camshaft.torch._program import Program
from camshaft.torch._sizes import formula_of

_CHANNELS_FIRST = 0


def _require_within(program: Program, profiles: _export.Profiles) -> None:
    """The core would narrow a profile to the program's range without a word."""
    known = program.ranges()
    for name, asked in (item for profile in profiles for item in profile.items() if item[0] in known):
        for axis, (least, _, most, *traced) in enumerate(zip(*asked, *known[name], strict=False)):
            if traced[0] < traced[2] and not traced[0] <= max(least, 1) <= most <= traced[2]:
                raise Error(
                    f'axis {axis} of input "{name}" cannot be from {least} to {most}: the model, as it was traced, '
                    f"takes from {traced[0]} to {traced[2]}"
                )


def _agree(actual: Any, expected: Any) -> bool:
    if not isinstance(actual, torch.Tensor) or not isinstance(expected, torch.Tensor):
        return bool(type(actual) is type(expected) and actual == expected)
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    # Loosely: this looks for another path through the code, and the two may use different kernels.
    actual, expected = actual.double().nan_to_num(0, 0, 0), expected.double().nan_to_num(0, 0, 0)
    return bool((actual - expected).norm() <= 0.05 * expected.norm() + 1e-6)


def _check_smallest_shapes(module: nn.Module, program: Program, profiles: _export.Profiles, traced: Any) -> None:
    """A trace assumes that no dynamic size is 1, so `if batch == 1` could go wrong there unseen.

    So the program is compared with the module at the smallest shapes. If they agree, the conditions that only ruled
    those shapes out are dropped.
    """
    leaves, spec = pytree.tree_flatten(traced)
    given = dict(zip(program.examples, leaves, strict=True))
    smallest: dict[Any, Any] = {}
    for name, example in program.tensors.items():
        for axis, formula in enumerate(map(formula_of, example.shape)):
            if formula.free_symbols:
                size = max(min(profile[name].min[axis] for profile in profiles if name in profile), 1)
                smallest[formula] = sympy.Integer(max(size, smallest.get(formula, 1)))
    broken = [guard for guard in program.guards if guard.xreplace(smallest) == sympy.false]
    if not all(isinstance(guard, sympy.Ne) for guard in broken):
        texts = " and ".join(program.guards[guard] for guard in broken if not isinstance(guard, sympy.Ne))
        raise Error(f"the module was traced for inputs with {texts}, which the smallest of the shapes given are not")
    if not broken and 1 not in smallest.values():
        return
    for name, example in program.tensors.items():
        for axis, size in enumerate(example.shape):
            given[name] = _export.resized(given[name], axis, int(smallest.get(formula_of(size), formula_of(size))))
    shapes = {name: tuple(given[name].shape) for name in program.tensors}

    def outcome(run: Any) -> list[Any]:
        copies = pytree.tree_map_only(torch.Tensor, torch.clone, given)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            return run(copies)

    def run_module(copies: dict[str, Any]) -> list[Any]:
        args, kwargs = pytree.tree_unflatten(list(copies.values()), spec)
        return pytree.tree_leaves(module(*args, **kwargs))

    try:
        expected = outcome(run_module)
    except Exception as error:
        raise Error(f"the module fails on the smallest of the shapes given, {shapes}: {error}") from error
    try:
        actual = outcome(
            lambda copies: program.user_results(program.exported.graph_module(*program.flat_inputs(copies)))
        )
    except (RuntimeError, IndexError):
        actual = []
    if len(actual) != len(expected) or not all(map(_agree, actual, expected)):
        raise Error(
            f"the module takes another path on the shapes {shapes} than on larger ones, as a test of a size would. "
            "Raise the least sizes, and build another engine for the smallest"
        )
    for guard in broken:
        del program.guards[guard]


def _from_module(module: nn.Module, example_inputs: Any, profiles: _export.Profiles) -> Program:
    module = getattr(module, "_orig_mod", module)  # What torch.compile has wrapped.
    if isinstance(module, torch.jit.ScriptModule):
        raise Error("a TorchScript module cannot be exported; pass the nn.Module that it was made from")
    if example_inputs is None:
        raise Error("a module needs example_inputs: a tuple of its arguments, or a dict of its keyword arguments")
    args, kwargs = _export.split_examples(example_inputs)
    exported = _export.export(module, args, kwargs, profiles)
    program = Program(exported)
    program.positional = _export.positional_parameters(module, len(args))
    _require_within(program, profiles)
    if program.ranges():
        _check_smallest_shapes(module, program, profiles, exported.example_inputs)
    return program


def _program(model: Any, example_inputs: Any, profiles: _export.Profiles) -> Program:
    if isinstance(model, nn.Module):
        return _from_module(model, example_inputs, profiles)
    if not isinstance(model, ExportedProgram | str | os.PathLike):
        raise Error(f"the model must be an nn.Module, an ExportedProgram or a .pt2 file, got {type(model).__name__}")
    if example_inputs is not None:
        raise Error("an exported program has its inputs already; leave example_inputs out")
    program = Program(model if isinstance(model, ExportedProgram) else _export.load(model))
    _require_within(program, profiles)
    return program


def _in_model_layout(name: str, shapes: ShapeRange, images: ImageOptions) -> ShapeRange:
    """The caller gives shapes in the layout that it asks for. A module's own is channels first, unless it is told."""
    general = "" if len(shapes.opt) >= 4 else name
    own = images.model_layout.get(name, images.model_layout.get(general, _CHANNELS_FIRST))
    if images.input_layout.get(name, images.input_layout.get(general, own)) == own or len(shapes.opt) < 3:
        return shapes
    if own == _CHANNELS_FIRST:
        return ShapeRange(*((shape[0], shape[-1], *shape[1:-1]) for shape in shapes))
    return ShapeRange(*((shape[0], *shape[2:], shape[1]) for shape in shapes))


def import_model(model: Any, request: Request) -> Imported:
    images = request.images
    profiles = [
        {name: _in_model_layout(name, shapes, images) for name, shapes in profile.items()}
        for profile in request.profiles
    ]
    program = _program(model, request.example_inputs, profiles)
    graph = program.to_graph()
    graph._files = [model] if isinstance(model, str | os.PathLike) else []
    return Imported(graph, {} if images.input_layout else program.ranges())
