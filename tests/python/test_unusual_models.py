"""Models that strain an importer, at sizes other than those that they were exported with."""

import pytest

import unusual_models
from judges import assert_agrees

pytestmark = pytest.mark.full


@pytest.mark.parametrize("exporter", unusual_models.EXPORTERS)
@pytest.mark.parametrize("name", unusual_models.MODELS)
def test_an_export_agrees_with_onnx_runtime(name, exporter):
    feeds = map(unusual_models.MODELS[name].feeds, unusual_models.SIZES)
    assert_agrees(str(unusual_models.exported(name, exporter)), *feeds, tolerance=2e-4)
