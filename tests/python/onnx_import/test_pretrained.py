"""Real models on real input.

Without a network, $CAMSHAFT_TEST_RESNET18 names a file from `networks.resnet18`, with chelsea.png beside it.
"""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import camshaft
from support import needs_gpu, networks, python, relative_error, saved

TOLERANCE = {"fp32": 1e-4, "fp16": 1e-2}
TARGETS = [("cpu", "fp32"), *(pytest.param("cuda", precision, marks=needs_gpu) for precision in TOLERANCE)]
# ImageNet's tabby, tiger cat and Egyptian cat.
CATS = {281, 282, 285}


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


@pytest.fixture(scope="module", params=["pretrained", "seeded"])
def minilm(request, tmp_path_factory):
    if request.param == "pretrained":
        return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return saved(networks.seeded_minilm(), tmp_path_factory.mktemp("minilm") / "model.onnx")


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    """The model's path, and the photograph's."""
    if ready := os.environ.get("CAMSHAFT_TEST_RESNET18"):
        return Path(ready), Path(ready).with_name("chelsea.png")
    from safetensors.numpy import load_file
    from skimage.data import chelsea

    folder = tmp_path_factory.mktemp("resnet18")
    Image.fromarray(chelsea()).save(folder / "chelsea.png")
    model = networks.resnet18(load_file(download("timm/resnet18.a1_in1k", "model.safetensors")))
    return saved(model, folder / "resnet18.onnx"), folder / "chelsea.png"


def tokens(batch, length):
    rng = np.random.default_rng(length)
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    ids = rng.integers(1000, 30000, (batch, length)) * mask
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}


@pytest.mark.parametrize(("device", "precision"), TARGETS)
def test_one_minilm_plan_agrees_with_onnx_runtime_at_many_shapes(minilm, device, precision):
    shapes = {name: ((1, 1), (4, 32), (16, 256)) for name in tokens(1, 1)}
    built = camshaft.build(minilm, device=device, precision=precision, shapes=shapes, allow_fallback=False)
    engine = camshaft.load(built.serialize(), device=device)
    session = onnxruntime.InferenceSession(minilm, providers=["CPUExecutionProvider"])
    for batch, length in ((1, 1), (1, 7), (4, 32), (3, 65), (16, 13), (2, 256), (1, 7)):
        inputs = tokens(batch, length)
        error = relative_error(engine.run(inputs)["last_hidden_state"], session.run(None, inputs)[0])
        assert error < TOLERANCE[precision], (batch, length)


@pytest.mark.parametrize(("device", "precision"), TARGETS)
def test_resnet18_names_the_cat(resnet18, device, precision):
    model, photograph = resnet18
    pixels = np.asarray(Image.open(photograph).resize((224, 224), box=(75, 0, 375, 300))) / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    inputs = {"image": pixels.astype(np.float32).transpose(2, 0, 1)[None]}
    logits = camshaft.build(model, device=device, precision=precision, allow_fallback=False).run(inputs)["logits"]
    assert logits.argmax() in CATS
    expected = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, inputs)[0]
    assert relative_error(logits, expected) < TOLERANCE[precision]


def test_the_command_names_the_cat(resnet18):
    model, photograph = resnet18
    options = ("--normalize", "imagenet", "--top", 1, "--json")
    printed = python("-m", "camshaft", "run", model, "--input", photograph, *options).stdout
    assert json.loads(printed)["outputs"]["logits"]["top"][0][0]["index"] in CATS
