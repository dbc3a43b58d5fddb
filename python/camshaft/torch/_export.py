"""Gets an exported program from a module or a .pt2 file."""

import contextlib
import importlib
import inspect
import logging
import os
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from camshaft import _checks
from camshaft._core import Error
from camshaft._info import ShapeRange
from camshaft.torch._decompositions import decompositions, tracing
from camshaft.torch._signature import tree_of
from camshaft.torch._table import arguments_of

Profiles = Sequence[Mapping[str, ShapeRange]]

_CALL_EVAL = "Call eval() on the module first"


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"


def positional_parameters(module: nn.Module, count: int) -> list[str]:
    """The names of those of `forward`, with `*args` spread to make up `count`."""
    names: list[str] = []
    for name, parameter in inspect.signature(module.forward).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            names += [f"{name}_{position}" for position in range(count - len(names))]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(name)
    return names


def split_examples(given: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Positional and keyword arguments. No two are one tensor, which a trace would take to be one input."""
    if isinstance(given, torch.Tensor):
        given = (given,)
    if not isinstance(given, Mapping | tuple | list):
        _checks.refuse("example_inputs", "a tuple of the module's arguments, or a dict of its keyword arguments", given)
    arguments = ((), dict(given)) if isinstance(given, Mapping) else (tuple(given), {})
    copies: tuple[Any, Any] = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), arguments)
    return copies


def unique_name(name: str, taken: Any) -> str:
    while name in taken:
        name += "_"
    return name


def _leaf_names(arguments: Mapping[str, Any]) -> list[str]:
    names: list[str] = []

    def note(path: str) -> dict[str, Any]:
        names.append(unique_name(path, names))
        return {}

    for name, argument in arguments.items():
        tree_of(pytree.tree_structure(argument), name, note)
    return names


def _fit_to_profiles(name: str, example: torch.Tensor, profiles: Profiles) -> tuple[torch.Tensor, dict[int, Any]]:
    """An example of the shape to tune for, and its dynamic axes."""
    ranges = [profile[name] for profile in profiles if name in profile]
    for shapes in ranges:
        if any(len(shape) != example.ndim for shape in shapes):
            raise Error(f'input "{name}" has shape {tuple(example.shape)}, but the shapes given for it are {shapes}')
        if not all(least <= best <= most for least, best, most in zip(*shapes, strict=True)):
            raise Error(f'the shapes for input "{name}" are {tuple(shapes)}, but must have min <= opt <= max')
    dynamic = {}
    for axis in range(example.ndim if ranges else 0):
        least, most = min(each.min[axis] for each in ranges), max(each.max[axis] for each in ranges)
        size = ranges[0].opt[axis]
        if least < most:
            # A trace takes a size of 0 or 1 to be fixed.
            size = max(size, 2)
            dynamic[axis] = Dim.DYNAMIC(min=least, max=max(most, 3))
        example = resized(example, axis, size)
    return example, dynamic


def resized(x: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    """Cut short or repeated, so that the elements stay ones that the model takes."""
    if x.shape[axis] == 0:
        return x.new_zeros((*x.shape[:axis], size, *x.shape[axis + 1 :]))
    return x if x.shape[axis] == size else x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis])


def _require_evaluation_mode(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        drops = isinstance(layer, nn.modules.dropout._DropoutNd) and layer.p > 0
        learns = isinstance(layer, nn.modules.batchnorm._NormBase) and layer.track_running_stats
        if layer.training and (drops or learns):
            raise Error(f'{type(layer).__name__} "{name}" is in training mode. {_CALL_EVAL}')


def export(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], profiles: Profiles) -> ExportedProgram:
    """An axis is dynamic where the profiles give it more than one size."""
    _require_evaluation_mode(module)
    try:
        inspect.signature(module.forward).bind(*args, **kwargs)
    except TypeError as error:
        raise Error(f"example_inputs does not fit {type(module).__name__}.forward: {error}") from None
    names = _leaf_names(dict(zip(positional_parameters(module, len(args)), args, strict=False)) | kwargs)
    leaves, spec = pytree.tree_flatten((args, kwargs))
    tensors = [name for name, leaf in zip(names, leaves, strict=True) if isinstance(leaf, torch.Tensor)]
    for name in (name for profile in profiles for name in profile if name not in tensors):
        raise Error(f'the module has no input "{name}"; its inputs are: {", ".join(tensors) or "none"}')
    dynamic = torch.export.ShapesCollection()
    for position, name in enumerate(names):
        if name in tensors:
            leaves[position], axes = _fit_to_profiles(name, leaves[position], profiles)
            if axes:
                dynamic[leaves[position]] = axes
    args, kwargs = pytree.tree_unflatten(leaves, spec)
    try:
        with torch.no_grad(), tracing(), _quiet():
            return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic if len(dynamic) else None)
    except Exception as error:
        raise Error(
            f"torch.export cannot trace {type(module).__name__}. {_explained(error)}\n"
            'torch.compile(module, backend="camshaft") takes any module'
        ) from error


def _explained(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    violations = [line for line in lines if line.startswith("- ")]
    return (
        "\n".join(["The module does not take all of the shapes given:", *violations])
        if violations
        else _first_line(error)
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """PyTorch warns of its own use of a deprecated class on each trace, and logs what it is about to raise."""
    loggers = [logging.getLogger(name) for name in ("torch.export", "torch._export")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def load(path: _checks.Path) -> ExportedProgram:
    """PyTorch unpickles parts of the file, so it must be one that the user trusts."""
    name = os.fsdecode(path)
    try:
        with zipfile.ZipFile(name) as archive:
            models = b"".join(archive.read(each) for each in archive.namelist() if re.search(r"models/.*\.json$", each))
    except OSError as error:
        raise Error(f'cannot read "{name}": {error.strerror}') from None
    except zipfile.BadZipFile:
        raise Error(f'"{name}" is not a .pt2 archive, or is truncated. Write it with torch.export.save') from None
    if not models:
        raise Error(f'"{name}" holds no exported program. Write it with torch.export.save, not torch.save')
    try:
        # Their operators and classes of results must be registered before the program can be read.
        for library in set(re.findall(rb'"torch\.ops\.(torchvision)\.', models)):
            importlib.import_module(library.decode())
        for library in set(re.findall(rb'"((?:transformers|diffusers)(?:\.\w+)+)\.\w+\\"', models)):
            importlib.import_module(library.decode())
        with open(name, "rb") as file, _quiet():
            return torch.export.load(file)
    except Exception as error:
        raise Error(f'PyTorch {torch.__version__} cannot load "{name}". {_first_line(error)}') from error


def _is_training(node: torch.fx.Node) -> bool:
    given = arguments_of(node)
    rate = next((given[name] for name in ("p", "dropout", "dropout_p") if name in given), None)
    if given.get("train") or "dropout_p" in given:
        return bool(rate)
    return bool(given.get("training") or given.get("use_input_stats")) and given.get("running_mean") is not None


def decompose(program: ExportedProgram) -> ExportedProgram:
    """A functional program of the table's operators, as far as PyTorch can make it so."""
    for graph in (each.graph for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule)):
        for node in graph.nodes:
            if node.op == "call_function" and _is_training(node):
                raise Error(f"the model was traced in training mode, with {node.target}. {_CALL_EVAL}")
    try:
        with torch.no_grad(), tracing(), _quiet():
            return program.run_decompositions(decompositions())
    except Exception as error:
        raise Error(f"PyTorch cannot decompose the program. {_first_line(error)}") from error
