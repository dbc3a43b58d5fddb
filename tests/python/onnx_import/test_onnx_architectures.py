"""Whole models against ONNX Runtime."""

import numpy as np
import pytest

import camshaft
from support import architectures, random, relative_error
from support.judges import session

pytestmark = pytest.mark.full
either_weights = pytest.mark.parametrize("pretrained", [False, True], ids=["seeded", "pretrained"])
# ImageNet's tabby, tiger cat and Egyptian cat, and COCO's cat.
IMAGENET_CATS, COCO_CAT = {281, 282, 285}, 17
# Whisper's tokens. The prompt is: start, English, transcribe, no timestamps.
TRANSCRIBE_ENGLISH, END_OF_TEXT = [50258, 50259, 50359, 50363], 50257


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


def transcribe(pretrained, features, tokens, most):
    encoder, decoder = map(Checked, architectures.whisper(pretrained))
    (audio,) = encoder({"features": features})
    while len(tokens) < most and tokens[-1] != END_OF_TEXT:
        tokens = [*tokens, decoder({"tokens": np.array([tokens]), "audio": audio})[0][0, -1].argmax()]
    return tokens


def test_seeded_whisper():
    assert len(transcribe(False, random(1, 80, 3000), [1, 2], 6)) == 6


def test_pretrained_whisper_hears_what_pretrained_piper_says():
    """This Whisper mishears some words, so the judge is what it hears in PyTorch, of Piper in ONNX Runtime."""
    import torch
    import transformers

    path, inputs = architectures.piper(True)
    piper = Checked(path)
    ours, theirs = (architectures.whisper_features(each[0]) for each in (piper(inputs), piper.judge.run(None, inputs)))
    tokens = transcribe(True, ours, TRANSCRIBE_ENGLISH, 30)
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    logits = whisper(torch.from_numpy(theirs), decoder_input_ids=torch.tensor([tokens[:-1]])).logits[0]
    prompt = len(TRANSCRIBE_ENGLISH)
    assert logits[prompt - 1 :].argmax(1).tolist() == tokens[prompt:]
    assert architectures.decode("openai/whisper-tiny", tokens).split()[:3] == architectures.SENTENCE.split()[:3]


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


def test_seeded_piper():
    path, inputs = architectures.piper(False)
    model = Checked(path)
    for length in (31, 12):
        (sound,) = model(inputs | {"input": inputs["input"][:, :length], "input_lengths": np.array([length])})
        assert sound.size >= 256 * length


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
