"""How a module was called and what it gave back, as JSON that an engine's plan keeps.

A tree is one of {"tensor": name}, {"number": name}, {"constant": value} and {"kind", "keys", "items"}. Reading one
imports nothing and runs nothing, so a plan stays data.
"""

import collections
import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, TypeAlias

import torch
from torch.utils import _pytree as pytree

from camshaft._core import Error

Tree: TypeAlias = dict[str, Any]

METADATA_KEY = "torch.signature"


@dataclass
class Signature:
    positional: list[str]
    """The parameters that may be given by position, in order."""
    arguments: dict[str, Tree]
    results: Tree
    updates: dict[str, str] = field(default_factory=dict)
    """For each input that the module edits in place, the output that holds its new elements."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> "Signature":
        try:
            return Signature(**json.loads(text))
        except (ValueError, TypeError) as error:
            raise Error(f"the plan's record of how its module was called cannot be read: {error}") from None

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The engine's inputs, by name."""
        if len(args) > len(self.positional):
            raise Error(f"the module takes {self._listed()}, but was given {len(args)} arguments by position")
        given = dict(zip(self.positional, args, strict=False))
        for name, argument in kwargs.items():
            if name in given:
                raise Error(f'the argument "{name}" was given twice')
            given[name] = argument
        for name, argument in given.items():
            if name not in self.arguments and argument is not None:
                raise Error(f'the engine was built without the argument "{name}"; it takes {self._listed()}')
        inputs: dict[str, Any] = {}
        for name, tree in self.arguments.items():
            if name not in given and tree != {"constant": None}:
                raise Error(f'the argument "{name}" is missing; the module takes {self._listed()}')
            _take_apart(tree, given.get(name), name, inputs)
        return inputs

    def _listed(self) -> str:
        return f"({', '.join(self.arguments)})"


def _plain(value: Any) -> Any:
    """A constant or a key, as JSON can hold it."""
    return value if value is None or isinstance(value, bool | int | float | str) else repr(value)


def _keys(spec: pytree.TreeSpec) -> list[Any]:
    if spec.type is collections.namedtuple:
        return list(spec.context._fields)
    if hasattr(spec.type, "n_sequence_fields"):  # Such as the result of torch.topk.
        return list(spec.type.__match_args__)
    # A mapping's context is its keys. A dataclass's holds its fields, and a defaultdict's its keys, in a list.
    context = spec.context if isinstance(spec.context, list) else []
    for keys in (*(part for part in context if isinstance(part, list)), context):
        if len(keys) == spec.num_children and all(isinstance(key, str | int) for key in keys):
            return keys
    return list(range(spec.num_children))


def tree_of(spec: pytree.TreeSpec, path: str, leaf: Callable[[str], Tree]) -> Tree:
    """`leaf` is called in order with each leaf's path, such as "pair_0"."""
    if spec.is_leaf():
        return leaf(path)
    keys = _keys(spec)
    is_named = not keys or isinstance(keys[0], str)
    paths = [f"{path}_{key}" if path else str(key) if is_named else f"output_{key}" for key in keys]
    items = [tree_of(child, each, leaf) for child, each in zip(spec.children(), paths, strict=True)]
    if spec.type in (tuple, list, dict):
        return {"kind": spec.type.__name__, "keys": keys, "items": items}
    if spec.type is collections.namedtuple or hasattr(spec.type, "n_sequence_fields"):
        return {"kind": "namedtuple", "keys": keys, "items": items}
    tree = {"kind": "dict", "keys": keys, "items": items}
    try:
        context = json.loads(json.dumps(spec.context))
    except TypeError:
        return tree
    return tree | ({"class": _class_name(spec.type), "context": context} if context == spec.context else {})


def constant_tree(value: Any) -> Tree:
    return {"constant": _plain(value)}


def names_in(tree: Tree) -> Iterator[str]:
    for item in tree.get("items", ()):
        yield from names_in(item)
    yield from (tree[kind] for kind in ("tensor", "number") if kind in tree)


def _class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _take_apart(tree: Tree, given: Any, path: str, inputs: dict[str, Any]) -> None:
    if "tensor" in tree:
        if not isinstance(given, torch.Tensor):
            raise Error(f'the argument "{path}" must be a tensor, but is {type(given).__name__}')
        inputs[tree["tensor"]] = given
    elif "number" in tree:
        inputs[tree["number"]] = torch.tensor(given)
    elif "constant" in tree:
        if _plain(given) != tree["constant"]:
            shown = "a tensor" if isinstance(given, torch.Tensor) else repr(given)
            raise Error(f"the engine was built for {path}={tree['constant']!r}, but was given {shown}")
    else:
        if isinstance(given, Mapping):
            parts = dict(given)
        elif isinstance(given, list | tuple) and tree["kind"] != "dict":
            parts = dict(zip(tree["keys"], given, strict=True)) if len(given) == len(tree["keys"]) else {}
        elif type(given) in pytree.SUPPORTED_NODES:
            children, _ = pytree.SUPPORTED_NODES[type(given)].flatten_fn(given)
            parts = dict(zip(tree["keys"], children, strict=True)) if len(children) == len(tree["keys"]) else {}
        else:
            parts = {}
        if parts.keys() != set(tree["keys"]) or (not parts and given):
            raise Error(f'the argument "{path}" must be a {tree["kind"]} with the items {tree["keys"]}')
        for key, item in zip(tree["keys"], tree["items"], strict=True):
            _take_apart(item, parts[key], f"{path}[{key!r}]", inputs)


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Output", fields, rename=True)


def assembler(tree: Tree) -> Callable[[Mapping[str, torch.Tensor]], Any]:
    """A function from an engine's outputs to the module's result.

    A class of results, such as a ModelOutput of transformers, is used if this process knows it. Else a dict stands in.
    """
    if "tensor" in tree:
        return lambda outputs: outputs[tree["tensor"]]
    if "number" in tree:
        return lambda outputs: outputs[tree["number"]].item()
    if "constant" in tree:
        return lambda _: tree["constant"]
    parts = [assembler(item) for item in tree["items"]]
    makers: dict[str, Callable[[list[Any]], Any]] = {
        "tuple": tuple,
        "list": list,
        "dict": lambda items: dict(zip(tree["keys"], items, strict=True)),
        "namedtuple": lambda items: _named_tuple(tuple(tree["keys"]))(*items),
    }
    known = next(
        (node for kind, node in pytree.SUPPORTED_NODES.items() if _class_name(kind) == tree.get("class")), None
    )
    if known is not None:
        return lambda outputs: known.unflatten_fn([part(outputs) for part in parts], tree["context"])
    make = makers[tree["kind"]]
    return lambda outputs: make([part(outputs) for part in parts])
