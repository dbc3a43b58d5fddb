"""Models that strain an importer, at sizes other than those that they were exported with."""

import pytest

import unusual_models
from judges import assert_agrees

pytestmark = pytest.mark.full


@pytest.mark.parametrize("exporter", unusual_models.EXPORTERS)
@pytest.mark.parametrize("name", unusual_models.MODELS)
def test_an_export_agrees_with_onnx_runtime(name, exporter):
    # Tracing writes this model's length into its reshapes.
    sizes = unusual_models.SIZES[: 1 if (name, exporter) == ("decoder", "torchscript") else None]
    feeds = map(unusual_models.MODELS[name].feeds, sizes)
    assert_agrees(str(unusual_models.exported(name, exporter)), *feeds, tolerance=2e-4)
