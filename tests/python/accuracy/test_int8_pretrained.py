"""Pretrained models in INT8 with default settings, on real inputs that calibration did not see."""

from functools import cache

import numpy as np
import pytest

import camshaft
from support import architectures, relative_error
from support.real_inputs import (
    CALIBRATION_PHOTOGRAPHS,
    CALIBRATION_TEXTS,
    TEST_PHOTOGRAPHS,
    TEST_TEXTS,
    crops,
    token_ids,
)

pytestmark = pytest.mark.full

MINILM, FLAN = "sentence-transformers/all-MiniLM-L6-v2", "google/flan-t5-small"
DISTILBERT, SMOL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "HuggingFaceTB/SmolLM2-135M-Instruct"


def pretrained(kind, name):
    import torch
    import transformers

    return getattr(transformers, kind).from_pretrained(name, attn_implementation="eager", dtype=torch.float32)


def text_model(label, kind, name, **settings):
    """The file, the samples and the test inputs."""

    def make():
        return pretrained(kind, name), lambda model, ids: model(ids, ids * 0 + 1, **settings)[0]

    samples, tests = ([{"ids": ids} for ids in token_ids(name, texts)] for texts in (CALIBRATION_TEXTS, TEST_TEXTS))
    axes = {"ids": {1: "length"}}
    return architectures.exported(label, True, make, samples[0], dynamic_axes=axes, output_names=["y"]), samples, tests


def minilm():
    return text_model("minilm-ids", "BertModel", MINILM)


def distilbert():
    return text_model("distilbert-sst2", "DistilBertForSequenceClassification", DISTILBERT)


def flan_encoder():
    return text_model("flan-encoder-ids", "T5EncoderModel", FLAN)


def smollm2():
    return text_model("smollm2-ids", "LlamaForCausalLM", SMOL, use_cache=False)


def dinov2():
    def make():
        return pretrained("Dinov2Model", "facebook/dinov2-small"), lambda model, image: model(image)[0]

    samples, tests = list(crops(CALIBRATION_PHOTOGRAPHS, 3)), list(crops(TEST_PHOTOGRAPHS, 1))
    return architectures.exported("dinov2", True, make, samples[0]), samples, tests


def resnet(name):
    def make():
        import timm

        return timm.create_model(f"hf_hub:timm/{name}.a1_in1k", pretrained=True), lambda model, image: model(image)

    samples, tests = list(crops(CALIBRATION_PHOTOGRAPHS, 8)), list(crops(TEST_PHOTOGRAPHS, 72))
    return architectures.exported(name, True, make, samples[0], output_names=["logits"]), samples, tests


def outputs(engine, inputs):
    return [next(iter(engine.run(each).values())) for each in inputs]


@cache
def in_fp32(model, *arguments):
    path, samples, tests = model(*arguments)
    return path, samples, tests, outputs(camshaft.build(path, tune=False), tests)


def eight_bit_share(engine):
    """Of the arithmetic of matrix products and convolutions."""
    products = [layer for layer in engine.layers() if "matmul" in layer.kind or "conv" in layer.kind]
    narrow = [layer for layer in products if "int8" in (operand.dtype for operand in layer.inputs)]
    return sum(layer.flops for layer in narrow) / sum(layer.flops for layer in products)


def in_int8(model, calibrates, *arguments):
    """The test inputs, with their outputs in INT8 and in FP32."""
    path, samples, tests, exact = in_fp32(model, *arguments)
    engine = camshaft.build(path, precision="int8", samples=samples if calibrates else None, tune=False)
    print(f"\n{eight_bit_share(engine):.1%} in 8 bits")
    assert eight_bit_share(engine) >= 0.9
    return tests, outputs(engine, tests), exact


def joined(arrays):
    return np.concatenate([array.ravel() for array in arrays])


@pytest.mark.parametrize("calibrates", [False, True])
@pytest.mark.parametrize("model", [minilm, dinov2])
def test_embeddings_keep_their_direction(model, calibrates):
    _, found, exact = in_int8(model, calibrates)
    least = min(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in zip(found, exact, strict=True))
    print(f"least cosine {least:.5f}")
    assert least >= 0.995


@pytest.mark.parametrize("calibrates", [False, True])
@pytest.mark.parametrize(("model", "most"), [(distilbert, 0.03), (flan_encoder, 0.1)])
def test_outputs_stay_close(model, most, calibrates):
    _, found, exact = in_int8(model, calibrates)
    error = relative_error(joined(found), joined(exact))
    print(f"error {error:.4f}")
    assert error <= most


def perplexity(inputs, logits):
    losses = []
    for feeds, scores in zip(inputs, logits, strict=True):
        following, scores = feeds["ids"][0, 1:], scores[0, :-1].astype(np.float64)
        losses += list(np.log(np.exp(scores).sum(-1)) - scores[np.arange(following.size), following])
    return np.exp(np.mean(losses))


@pytest.mark.parametrize("calibrates", [False, True])
def test_a_language_model_keeps_its_perplexity(calibrates):
    tests, found, exact = in_int8(smollm2, calibrates)
    ratio = perplexity(tests, found) / perplexity(tests, exact)
    print(f"perplexity {ratio:.4f} of FP32's")
    assert ratio <= 1.05


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_resnet_keeps_its_answers(name):
    _, found, exact = in_int8(resnet, True, name)
    agreement = np.mean(np.argmax(found, -1) == np.argmax(exact, -1))
    print(f"agreement {agreement:.1%}")
    assert agreement >= 0.88
