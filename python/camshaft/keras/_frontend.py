"""What `camshaft.build` calls for a Keras model or its file."""

from typing import Any

from camshaft._core import Error
from camshaft._frontends import Imported, Request
from camshaft.keras import to_graph


def import_model(model: Any, request: Request) -> Imported:
    if request.example_inputs is not None:
        raise Error("example_inputs is for a PyTorch module, but this is a Keras model")
    return Imported(to_graph(model), {})
