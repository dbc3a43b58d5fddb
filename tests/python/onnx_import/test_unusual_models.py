"""Models that strain an importer, at sizes other than those that they were exported with."""

import pytest

from support import unusual_models
from support.judges import assert_agrees

pytestmark = pytest.mark.full

# With dynamic sizes, PyTorch's newer exporter fails on these, or for EfficientNet does not finish.
NOT_BY_DYNAMO = ("edited", "decoder", "mask_rcnn", "retinanet", "t5", "efficientnet")
# The exporter writes the length into their reshapes, so no runtime can take another.
FIXED_LENGTH = (("decoder", "torchscript"), ("recurrent", "dynamo"))
EXPORTS = [
    (name, exporter)
    for name in unusual_models.MODELS
    for exporter in unusual_models.EXPORTERS
    if exporter != "dynamo" or name not in NOT_BY_DYNAMO
]


@pytest.mark.parametrize(("name", "exporter"), EXPORTS)
def test_an_export_agrees_with_onnx_runtime(name, exporter):
    sizes = unusual_models.SIZES[: 1 if (name, exporter) in FIXED_LENGTH else None]
    feeds = map(unusual_models.MODELS[name].feeds, sizes)
    assert_agrees(str(unusual_models.exported(name, exporter)), *feeds, tolerance=2e-4)
