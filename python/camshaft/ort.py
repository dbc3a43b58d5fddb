"""Camshaft as an execution provider inside a stock ONNX Runtime."""

from camshaft import _libraries, _output

__all__ = ["PROVIDER", "library_path", "register"]

PROVIDER = "CamshaftExecutionProvider"
"""Its name in a session's `providers`."""


def library_path() -> str:
    """The provider's library, which ONNX Runtime's other languages give to RegisterExecutionProviderLibrary."""
    remedy = "build it again where ONNX Runtime's headers are installed, or conda-forge can be reached"
    return str(_libraries.plug_in("libcamshaft_onnxruntime.so", remedy))


def register() -> None:
    """Lets this process's sessions name the provider. Calling it again does nothing."""
    runtime = _output.optional("onnxruntime", '"camshaft[onnxruntime]"')
    if all(device.ep_name != PROVIDER for device in runtime.get_ep_devices()):
        runtime.register_execution_provider_library(PROVIDER, library_path())
