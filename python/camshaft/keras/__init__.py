"""Keras models as engines and as PyTorch modules. Files are read with h5py alone, and no stored code is run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from camshaft import _checks, _output
from camshaft._core import Error
from camshaft._graph import Graph
from camshaft._images import Pixels
from camshaft.keras._call import Call, Converter
from camshaft.keras._comparison import LayerDifference, compare
from camshaft.keras._engine import is_torch_layout, make_graph
from camshaft.keras._lowering import lower
from camshaft.keras._network import Network, Tensor
from camshaft.keras._reading import files_read, read
from camshaft.keras._torch.module import Module
from camshaft.weights import Array

__all__ = [
    "Call",
    "Converter",
    "LayerDifference",
    "Network",
    "Pixels",
    "Port",
    "Report",
    "Tensor",
    "to_graph",
    "to_torch",
]


def to_graph(
    source: Any,
    *,
    weights: _checks.Path | None = None,
    converters: Mapping[str, Converter] | None = None,
    input_layout: str = "keras",
    output_layout: str = "keras",
    pixels: Pixels | None = None,
    example_inputs: Any = None,
) -> Graph:
    """A model for `camshaft.build`.

    Args:
        source: The path of a .keras, .h5 or .json file, or a Keras model.
        weights: The weights file that goes with a JSON architecture.
        converters: For Lambda and custom layers and activations, by the layer's name or class.
        input_layout: "torch" takes images channels first.
        output_layout: "torch" returns images channels first.
        pixels: Preprocessing to make part of the plan.
        example_inputs: What a subclassed model is called with: arrays, whose first size stays dynamic, or
            `keras.Input` objects. By default the shapes are those of the model's first call.
    """
    layouts = is_torch_layout("input_layout", input_layout), is_torch_layout("output_layout", output_layout)
    model = read(source, weights, example_inputs)
    graph = make_graph(model, _checks.by_name("converters", converters or {}), *layouts, pixels)
    graph._files = files_read(source, weights)
    return graph


@dataclass(frozen=True)
class Report:
    judge: str
    """Keras, or Camshaft's reference."""
    layers: list[LayerDifference]

    def first_beyond(self, tolerance: float) -> LayerDifference | None:
        return next((row for row in self.layers if not row.error <= tolerance), None)


class Port:
    """A Keras model written as PyTorch. The arguments are those of `to_torch`. Only running it needs PyTorch."""

    FILES = ("model.py", "model.safetensors")
    """What `save` writes."""

    def __init__(
        self,
        source: Any,
        layout: str = "torch",
        *,
        weights: _checks.Path | None = None,
        converters: Mapping[str, Converter] | None = None,
    ) -> None:
        self._source, self._converters = source, _checks.by_name("converters", converters or {})
        self._channels_first, self._model = is_torch_layout("layout", layout), read(source, weights)
        self._files_read = files_read(source, weights)
        self._module = self._write()

    def _write(self) -> Module:
        return Module(lower(self._model, self._converters), self._channels_first)

    @property
    def code(self) -> str:
        """The text of model.py."""
        return self._module.text()

    @property
    def weights(self) -> dict[str, Array]:
        """The module's state dict, as arrays in PyTorch's order."""
        return self._module.state

    @property
    def notes(self) -> tuple[str, ...]:
        """What was left out, such as a loss with no counterpart."""
        return tuple(self._module.notes)

    def module(self) -> Any:
        """A new `torch.nn.Module`, in eval mode."""
        return self._module.instance()

    def compare(self, size: int = 32) -> Report:
        """Runs both sides on seeded inputs, whose unknown sizes are `size`."""
        self._module = self._write()  # Comparing adds outputs to its graph.
        size = _checks.integer("size", size, 1)
        try:
            return Report(*compare(self._module, self._source, not self._converters, size))
        except (RuntimeError, ValueError, IndexError) as error:
            raise Error(f"the model cannot be compared with its unknown sizes set to {size}: {error}") from error

    def _contents(self, folder: _checks.Path) -> dict[Path, bytes]:
        _checks.path("folder", folder)
        contents = (self.code.encode(), _output.safetensors(self.weights))
        return {Path(folder, name): content for name, content in zip(self.FILES, contents, strict=True)}

    def require_room(self, folder: _checks.Path) -> None:
        """Raises if saving would lose a file: one of `FILES` is in the folder, with other contents."""
        for path, content in self._contents(folder).items():
            if path.is_file() and path.read_bytes() != content:
                raise Error(f"{path} exists already; name another folder, or replace it with --force (force=True)")

    def save(self, folder: _checks.Path, *, force: bool = False) -> None:
        """Writes model.py and model.safetensors. With `force` they replace other such files, once both are written."""
        if not force:
            self.require_room(folder)
        contents = self._contents(folder)
        _output.require_separate(contents, self._files_read)
        Path(folder).mkdir(parents=True, exist_ok=True)
        _output.replace_files(contents)


def to_torch(
    source: Any,
    layout: str = "torch",
    *,
    weights: _checks.Path | None = None,
    converters: Mapping[str, Converter] | None = None,
) -> Any:
    """A trainable `torch.nn.Module` in eval mode. It has `loss` and `adapt_target` if the model records a loss.

    With `layout="torch"` images go in and out channels first, and with "keras" as they did in Keras. The other
    arguments are those of `to_graph`.
    """
    return Port(source, layout, weights=weights, converters=converters).module()
