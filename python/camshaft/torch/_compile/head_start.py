"""Starts a graph's first engine before Dynamo has checked that the graph applies.

For a model of a few hundred weights, Dynamo's guards and its fetching of the weights take about as long as the engine
does. So the first of the guards launches the engine on an idle GPU, and they overlap. An engine writes only to its own
results, which are used only if the same call then reaches the same segment with the same tensors.
"""

import operator
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import DictGetItemSource, GetItemSource, GlobalStateSource, LocalSource

from camshaft._core import Error
from camshaft.torch._compile.segment import Segment
from camshaft.torch._runner import Trial

_FIRST_PAUSE = 8

Path = tuple[int | str, ...]
"""The keys that lead from a frame's locals to a tensor."""


def _path_of(source: Any) -> Path | None:
    if isinstance(source, LocalSource):
        return (source.local_name,)
    if isinstance(source, GetItemSource | DictGetItemSource) and isinstance(source.index, int | str):
        base = _path_of(source.base)
        return None if base is None else (*base, source.index)
    return None


def _follow(path: Path, value: Any) -> Any:
    """Nothing is known of the locals yet, so this runs no code of the user's."""
    for key in path:
        value = value[key] if type(value) in (dict, list, tuple) else None
    return value


class _Started(NamedTuple):
    segment: Segment
    args: list[torch.Tensor]
    trial: Trial


class HeadStart:
    """It starts the segment that ran last. Each wrong guess makes it pause for twice as many calls."""

    def __init__(self, module: fx.GraphModule) -> None:
        """`module` is the graph as Dynamo gives it."""
        placeholders = module.graph.find_nodes(op="placeholder")
        self._paths = [_path_of(getattr(node, "_dynamo_source", None)) for node in placeholders]
        self._last: tuple[weakref.ref[Segment], list[Path]] | None = None
        self._started: dict[int, _Started] = {}
        """By thread."""
        self._unwanted: list[_Started] = []
        """To discard one waits for it, which a capture does not allow."""
        self._failure: Error | None = None
        self._pause = 0
        self._next_pause = _FIRST_PAUSE

    def install(self) -> None:
        def head_start(builder: GuardBuilder, guard: Any) -> None:
            builder.guard_manager.root.add_lambda_guard(self._start, ["Camshaft's head start"], guard.user_stack)

        if any(self._paths):
            install_guard(GlobalStateSource().make_guard(head_start))

    def paths_to(self, positions: Sequence[int | None]) -> list[Path] | None:
        """Those of the graph's arguments at `positions`, if each has one."""
        paths = [self._paths[i] for i in positions if i is not None and i < len(self._paths)]
        known = [path for path in paths if path is not None]
        return known if len(known) == len(positions) else None

    def _start(self, frame: Mapping[str, Any]) -> bool:
        """The guard, which always passes."""
        thread = threading.get_ident()
        if thread in self._started:
            self._unwanted.append(self._started.pop(thread))
        if torch.cuda.is_current_stream_capturing():
            return True
        while self._unwanted:
            self._discard(self._unwanted.pop())
        if self._pause > 0:
            self._pause -= 1
        elif (last := self._last) is not None and (segment := last[0]()) is not None:
            try:
                args = [_follow(path, frame) for path in last[1]]
                if all(type(x) is torch.Tensor for x in args) and (trial := segment.try_out(args)) is not None:
                    self._started[thread] = _Started(segment, args, trial)
            except Error as error:
                self._failure = error  # An earlier run's, and a guard cannot raise.
            except (LookupError, TypeError, RuntimeError):
                pass  # These are not the graph's arguments, as the other guards will find.
        return True

    def _discard(self, started: _Started) -> None:
        started.trial.discard()
        self._pause = self._next_pause
        self._next_pause *= 2

    def run(self, segment: Segment, paths: list[Path], args: Sequence[Any]) -> Sequence[torch.Tensor]:
        """In place of `segment(*args)`."""
        if (started := self._started.pop(threading.get_ident(), None)) is not None:
            is_same = started.segment is segment and all(map(operator.is_, started.args, args))
            if is_same and (outputs := started.trial.accept()) is not None:
                self._next_pause = max(self._next_pause - 1, _FIRST_PAUSE)
                return segment.results(outputs)
            self._discard(started)
        if (failure := self._failure) is not None:
            self._failure = None
            raise failure
        self._last = weakref.ref(segment), paths
        return segment(*args)
