"""The small models in fixtures/ that PyTorch's exporters wrote."""

from pathlib import Path

import numpy as np

MODELS = ["resnet", "mobilenet", "vit", "bert", "edits"]
IMAGE_SIZES = {"resnet": 32, "mobilenet": 32, "vit": 16, "edits": 6}


def path_of(model: str, exporter: str) -> Path:
    return Path(__file__).parents[1] / "fixtures" / f"{model}_{exporter}.onnx"


def inputs_for(model: str, batch: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(batch)
    if model != "bert":
        size = IMAGE_SIZES[model]
        return {"image": random.standard_normal((batch, 3, size, size), dtype=np.float32)}
    length = 4 + 3 * batch
    mask = np.ones((batch, length), np.int64)
    mask[0, -2:] = 0
    return {"input_ids": random.integers(64, size=(batch, length)), "attention_mask": mask}
