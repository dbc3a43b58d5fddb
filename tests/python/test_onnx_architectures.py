"""Whole models against ONNX Runtime. The seeded ones need no network."""

import numpy as np
import pytest

import architectures
import camshaft
from judges import session
from support import relative_error

pytestmark = pytest.mark.full
either_weights = pytest.mark.parametrize("pretrained", [False, True], ids=["seeded", "pretrained"])
# ImageNet's tabby, tiger cat and Egyptian cat, and COCO's cat.
IMAGENET_CATS, COCO_CAT = {281, 282, 285}, 17


class Checked:
    """An engine whose every run is compared with ONNX Runtime's."""

    def __init__(self, path):
        self.engine, self.judge = camshaft.build(path, tune=False, allow_fallback=False), session(str(path))

    def __call__(self, inputs, tolerance=1e-4):
        outputs = list(self.engine.run(inputs).values())
        for actual, expected in zip(outputs, self.judge.run(None, inputs), strict=True):
            assert relative_error(actual, expected) < tolerance
        return outputs


@either_weights
def test_vit(pretrained):
    (logits,) = Checked(architectures.vit(pretrained))(architectures.picture(pretrained, 224, 224))
    assert not pretrained or logits.argmax() in IMAGENET_CATS


@either_weights
def test_detr(pretrained):
    model = Checked(architectures.detr(pretrained))
    for size in ((200, 301), (160, 224)):
        logits, _ = model(architectures.picture(pretrained, *size))
        assert not pretrained or logits[0, :, :-1].max(0).argmax() == COCO_CAT


@either_weights
def test_whisper(pretrained):
    encoder, decoder = map(Checked, architectures.whisper(pretrained))
    noise = np.random.default_rng(0).normal(size=(1, 80, 3000)).astype(np.float32)
    (audio,) = encoder({"features": architectures.spoken_greeting() if pretrained else noise})
    # Start, English, transcribe, no timestamps.
    tokens = [50258, 50259, 50359, 50363] if pretrained else [1, 2]
    for _ in range(4):
        tokens.append(decoder({"tokens": np.array([tokens]), "audio": audio})[0][0, -1].argmax())
    assert not pretrained or "world" in architectures.decode("openai/whisper-tiny", tokens).lower()


@either_weights
def test_gpt2_generates_with_its_cache(pretrained):
    model, past = Checked(architectures.gpt2(pretrained)), architectures.gpt2_cache(pretrained)
    tokens, seen = [464, 3139, 286, 4881, 318], 0  # "The capital of France is".
    for _ in range(20):
        new = {"tokens": np.array([tokens[seen:]]), "positions": np.arange(seen, len(tokens))[None]}
        logits, *cache = model(new | {"mask": np.ones((1, len(tokens)), np.int64)} | past)
        past, seen = dict(zip(past, cache, strict=True)), len(tokens)
        tokens.append(logits[0, -1].argmax())
    assert past["past0"].shape[2] == 24


def test_pretrained_piper_speaks():
    path, inputs = architectures.piper()
    (sound,) = Checked(path)(inputs)
    assert sound.size > 10_000


def test_seeded_detector_ends_in_suppression():
    model = Checked(architectures.detector())
    for size in ((96, 128), (160, 160)):
        boxes, _, _ = model(architectures.picture(False, *size))
        assert len(boxes) > 3
    assert model.engine.run({"image": np.zeros((1, 3, 32, 32), np.float32)})["boxes"].shape == (0, 4)


def test_pretrained_minilm_after_onnx_runtimes_optimiser(tmp_path):
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "bert", 12, 384, opt_level=0)
    assert model.get_fused_operator_statistics()["Attention"] == 6
    model.save_model_to_file(str(tmp_path / "fused.onnx"))
    mask = np.int64([[1] * 9, [1] * 6 + [0] * 3])
    tokens = {"input_ids": np.arange(2000, 2018).reshape(2, 9), "attention_mask": mask, "token_type_ids": 1 - mask}
    Checked(tmp_path / "fused.onnx")(tokens)
