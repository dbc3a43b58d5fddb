"""A whole model.py, and the module that it defines."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from camshaft import _output
from camshaft._core import Error
from camshaft.keras._lowering import Lowered
from camshaft.keras._network import Step, Tensor, first_order
from camshaft.keras._torch import losses
from camshaft.keras._torch.helpers import HELPERS
from camshaft.keras._torch.source import Held, Order, Source, plain
from camshaft.keras._torch.steps import WRITERS
from camshaft.weights import Array

_FILE = '''"""A Keras model in PyTorch. `load()` gives it with its weights, in eval mode.

{interface}
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
{helpers}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
{constructor}

    def forward(self, {parameters}):
{forward}
{train}

def load(path=None):
    from safetensors.torch import load_file

    model = Model()
    model.load_state_dict(load_file(path or Path(__file__).with_name("model.safetensors")))
    return model.eval()
{loss}

# The Keras layer that each attribute came from.
KERAS_NAMES = {{
{names}}}
'''


_TRAIN = '''
    def train(self, mode=True):
        """A frozen batch norm keeps its statistics, as in Keras."""
        super().train(mode)
{}
        return self
'''


def _needed(lowered: Lowered) -> list[Step]:
    """Leaves out the masks that no layer reads."""
    wanted, kept = {y.id for y in lowered.outputs.values()}, []
    for step in reversed(lowered.network.steps):
        if any(y.id in wanted for y in step.results):
            kept.append(step)
            wanted |= {x.id for x in step.operands if isinstance(x, Tensor)}
    return kept[::-1]


def _indented(lines: list[str]) -> str:
    return "\n".join(f"        {line}" for line in lines)


@dataclass
class Module:
    """A network, written as PyTorch."""

    lowered: Lowered
    channels_first: bool

    def __post_init__(self) -> None:
        lowered, self.source = self.lowered, Source()
        if lowered.network.states:
            raise Error("a layer with stateful=True converts to an engine, but not to PyTorch; give it initial_state")
        self.notes: list[str] = []
        self._images = lowered.images() if self.channels_first else set()
        for name, x in lowered.inputs.items():
            self.source.held[x.id] = Held(self.source.variables.new(name), self.outer_order(x))
        steps = _needed(lowered)
        for step in steps:
            WRITERS[step.kind](self.source, step, *step.operands, **step.settings)
        self._ending, self._loss = [self._return(list(lowered.outputs.values()))], ""
        if lowered.model.training.get("loss"):
            try:
                logits, self._loss = losses.write(
                    self.source, lowered.model.training, lowered.outputs, self._images, steps
                )
                self._ending[:0] = ["if logits:", "    " + self._return(logits)]
            except losses.NoLoss as reason:
                self.notes.append(f"No loss was written: {reason}.")

    def outer_order(self, x: Tensor) -> Order:
        """How an input or an output lies for the caller."""
        return first_order(x.ndim) if x.id in self._images else plain(x.ndim)

    def _return(self, tensors: list[Tensor]) -> str:
        pairs = zip(tensors, self.lowered.outputs.values(), strict=True)
        return "return " + ", ".join(self.source.read(x, self.outer_order(y)) for x, y in pairs)

    def _interface(self) -> str:
        def shown(x: Tensor) -> str:
            return f"{x.dtype}[{', '.join(str(x.shape[axis] or '?') for axis in self.outer_order(x))}]"

        takes, gives = (", ".join(map(shown, side.values())) for side in (self.lowered.inputs, self.lowered.outputs))
        return f"Takes {takes}, and gives {gives}.{' Images are channels first.' * bool(self._images)}"

    def text(self, ending: list[str] | None = None) -> str:
        source = self.source
        parameters = [source.held[x.id].variable for x in self.lowered.inputs.values()]
        return _FILE.format(
            interface=self._interface(),
            helpers="".join(f"\n{text}" for name, text in HELPERS.items() if name in source.helpers),
            constructor=_indented(source.constructor),
            parameters=", ".join(parameters + ["logits=False"] * bool(self._loss)),
            forward=_indented(source.forward + (ending or self._ending)),
            train=_TRAIN.format(_indented(source.always_eval)) if source.always_eval else "",
            loss=self._loss,
            names="".join(f'    "{ours}": {theirs!a},\n' for ours, theirs in source.keras_names.items()),
        )

    @property
    def state(self) -> dict[str, Array]:
        return {name: np.asarray(array, order="C") for name, array in self.source.state.items()}

    def instance(self, ending: list[str] | None = None) -> Any:
        """Runs the text that `save` writes. `ending` replaces the last lines of `forward`."""
        torch = _output.optional("torch", "torch")
        names: dict[str, Any] = {"__name__": "model"}
        exec(compile(self.text(ending), "model.py", "exec"), names)
        with torch.random.fork_rng(devices=[]):
            module = names["Model"]()
        module.load_state_dict({name: torch.tensor(array) for name, array in self.state.items()})
        for name in ("loss", "adapt_target"):
            if name in names:
                setattr(module, name, names[name])
        return module.eval()
