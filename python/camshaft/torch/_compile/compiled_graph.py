"""One traced graph, which gets engines for each set of weights that it is called with."""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from camshaft._accuracy import Sample
from camshaft._core import Cancelled, Error
from camshaft.torch._compile.head_start import HeadStart
from camshaft.torch._compile.options import Options
from camshaft.torch._compile.partition import assemble, keep_aliases, partition
from camshaft.torch._compile.segment import Segment
from camshaft.torch._compile.sizes import Symbols
from camshaft.torch._compile.support import is_host_number, main_device, refusals
from camshaft.torch._compile.weights import Watch, kind_of
from camshaft.torch._conversion import describe

_FREE_REBUILDS = 2
_CALLS_THAT_REPAY_A_BUILD = 64
_FIRST_WAIT = 8

Run = Callable[[Sequence[Any]], Any]


@dataclass
class _Built:
    run: Run
    watch: Watch
    """Over the arguments that its engines have copied."""
    calls: int = 0
    owners: Sequence[object] = ()
    """Weak references, which free the engines when a parameter is freed."""


class CompiledGraph:
    """Dynamo passes the weights on each call, and shares a graph among modules of one class."""

    _boxed_call = True  # The arguments come as one list.

    def __init__(
        self,
        module: fx.GraphModule,
        weights: list[int],
        names: Mapping[str, int],
        options: Options,
        head_start: HeadStart,
    ) -> None:
        """`weights` has the positions of the arguments that belong to modules, and `names` those of the caller's."""
        self._module = module
        self._weights = weights
        self._names = names
        self._options = options
        self._head_start = head_start
        self._lock = threading.Lock()
        self._parameters: list[int] = []
        self._in_pytorch: set[fx.Node] | None = None
        self._built: dict[tuple[int, ...], _Built] = {}
        """By the identities of the parameters."""
        self._last: _Built | None = None
        self._wasted_builds = 0
        self._wait = 0

    def __call__(self, args: Sequence[Any]) -> Any:
        if (built := self._last) is not None and built.watch.is_untouched(args):
            built.calls += 1
            return built.run(args)
        with self._lock:
            run = self._current(args)
        return run(args)

    def _current(self, args: Sequence[Any]) -> Run:
        if self._in_pytorch is None:
            self._survey(args)
        key = tuple([id(args[i]) for i in self._parameters])
        if (built := self._built.get(key)) is not None:
            changed = built.watch.changed(args)
            if not changed:
                built.calls += 1
                self._last = built
                return built.run
            # A buffer that changes is state, and becomes an input.
            state = set(changed).difference(self._parameters)
            is_all_state = len(state) == len(changed)
            self._weights = [i for i in self._weights if not (is_all_state and i in state)]
            self._options.log("info", "the weights have changed since their engines were built")
            self._retire(key)
        self._require_as_traced(args)
        if self._wait > 0:
            self._wait -= 1
            return lambda args: self._module.forward(*args)
        built = self._last = self._built[key] = self._build(args)
        storages = (args[i].untyped_storage() for i in self._parameters)
        built.owners = [weakref.ref(storage, lambda _: self._retire(key)) for storage in storages]
        return built.run

    def _require_as_traced(self, args: Sequence[Any]) -> None:
        placeholders = self._module.graph.find_nodes(op="placeholder")
        for i in self._weights:
            traced, now = kind_of(placeholders[i].meta["val"]), kind_of(args[i])
            if now != traced:
                raise Error(
                    f"a weight was traced as {traced}, and is now {now}. Dynamo does not notice such a change through "
                    ".data; call torch.compiler.reset() after it"
                )

    def _retire(self, key: tuple[int, ...]) -> None:
        """Weights that keep changing leave the graph in PyTorch for twice as long each time."""
        built = self._built.pop(key, None)
        if built is None:
            return
        self._last = None
        built.owners = []
        self._wasted_builds = self._wasted_builds + 1 if built.calls < _CALLS_THAT_REPAY_A_BUILD else 0
        if self._wasted_builds > _FREE_REBUILDS:
            self._wait = _FIRST_WAIT << (self._wasted_builds - _FREE_REBUILDS - 1)

    def _survey(self, args: Sequence[Any]) -> None:
        graph = self._module.graph
        self._parameters = [i for i in self._weights if isinstance(args[i], torch.nn.Parameter)]
        for check in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
            graph.erase_node(check)  # Dynamo's guards have seen to it.
        self._symbols = Symbols(graph)
        device = main_device(graph)
        refused = refusals(self._module, self._symbols, device)
        for line in describe(refusal for refusal in refused if not is_host_number(refusal.node, device)):
            self._options.log("warning", f"PyTorch runs {line}")
        self._in_pytorch = {refusal.node for refusal in refused} | keep_aliases(graph)
        if any("as_strided" in refusal.operator for refusal in refused):
            self._options.log("warning", "PyTorch runs the whole graph, since as_strided needs its tensors' own memory")
            self._in_pytorch = set(graph.nodes)
        graph.eliminate_dead_code(lambda node: node.is_impure() or node in self._symbols.sources.values())
        self._module.recompile()

    def _build(self, args: Sequence[Any]) -> _Built:
        graph = self._module.graph
        placeholders = graph.find_nodes(op="placeholder")
        weights = {placeholders[i]: args[i] for i in self._weights}
        steps = partition(self._module, self._in_pytorch or set(), set(weights), self._symbols)
        segments = [step for step in steps if isinstance(step, Segment)]
        if self._options.samples is not None:
            self._gather_samples(assemble(self._module, steps), segments, args)
        values, engines = self._symbols.values(graph, args), 0
        for segment in segments:
            try:
                segment.build(weights, values, self._options.for_build)
                engines += 1
            except Cancelled:
                raise
            except Error as error:
                self._options.log("warning", f"PyTorch runs a part of the graph whose engine cannot be built: {error}")
        self._options.log("info", f"a graph of {len(graph.nodes)} nodes runs as {engines} engine{'s' * (engines != 1)}")
        copied = {node for segment in segments for node in segment.weights}
        positions = [i for i in self._weights if placeholders[i] in copied]
        return _Built(assemble(self._module, steps, self._head_start), Watch(args, positions))

    def _gather_samples(self, whole: Run, segments: Sequence[Segment], args: Sequence[Any]) -> None:
        """Runs the samples in PyTorch, to learn what each segment gets."""
        placeholders = self._module.graph.find_nodes(op="placeholder")
        for segment in segments:
            segment.samples = []
        for sample in self._options.samples or ():
            given = sample.inputs if isinstance(sample, Sample) else sample
            given = given if isinstance(given, Mapping) else dict.fromkeys(list(self._names)[:1], given)
            if not self._names or not self._names.keys() <= given.keys() or self._symbols.sources:
                raise Error(
                    f"samples need one graph of fixed shapes, and must have its inputs: {', '.join(self._names)}. "
                    "Pass fullgraph=True and dynamic=False, or use camshaft.build"
                )
            changed = list(args)
            for name, i in self._names.items():
                changed[i] = torch.as_tensor(given[name], device=args[i].device)
                if (changed[i].shape, changed[i].dtype) != (args[i].shape, args[i].dtype):
                    traced = placeholders[i].meta["val"]
                    raise Error(f'a sample\'s "{name}" must be {traced.dtype} {tuple(traced.shape)}, as in this call')
            whole(changed)
