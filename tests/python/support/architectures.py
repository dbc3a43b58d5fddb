"""Well-known architectures as ONNX files, with real inputs: pretrained, or seeded. Of the seeded ones only Piper
needs the network, for its graph.

Exports are kept in $CAMSHAFT_TEST_MODELS, if that is set. PyTorch is imported only when one is missing.
"""

import json
import os
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx

Feeds = dict[str, np.ndarray]
PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCE = "The quick brown fox jumps over the lazy dog."
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001
SMALL_STACKS = {
    "d_model": 64,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 128,
    "decoder_ffn_dim": 128,
}


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def export_folder() -> Path:
    return Path(os.environ.get("CAMSHAFT_TEST_MODELS") or _scratch().name)


def exported(name: str, pretrained: bool, make: Callable[[], Any], feeds: Feeds, **settings: Any) -> Path:
    """`make` gives a module and a function of it and the inputs. `settings` go to the exporter."""
    path = export_folder() / f"{name}-{'pretrained' if pretrained else 'seeded'}.onnx"
    if path.exists():
        return path
    import torch

    torch.manual_seed(0)
    module, forward = make()

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, *inputs: Any) -> Any:
            return forward(self.module, *inputs)

    partial = path.with_suffix(f".{os.getpid()}.partial")
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Wrapper().eval(), inputs, partial, input_names=list(feeds), opset_version=17, dynamo=False, **settings
        )
    return partial.rename(path)


def _transformer(kind: str, name: str, pretrained: bool, **small: Any) -> Any:
    import transformers

    model = getattr(transformers, kind)
    if pretrained:
        return model.from_pretrained(name, attn_implementation="eager")
    return model(model.config_class(attn_implementation="eager", **small))


def cat(height: int, width: int) -> np.ndarray:
    """scikit-image's photograph, as a batch of one with values from -1 to 1."""
    import skimage

    pixels = skimage.transform.resize(skimage.data.chelsea(), (height, width))
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None] * 2 - 1, np.float32)


def picture(pretrained: bool, height: int, width: int) -> Feeds:
    noise = np.random.default_rng(0).uniform(-1, 1, (1, 3, height, width)).astype(np.float32)
    return {"image": cat(height, width) if pretrained else noise}


def vit(pretrained: bool) -> Path:
    def make() -> Any:
        small = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 256}
        module = _transformer("ViTForImageClassification", "google/vit-base-patch16-224", pretrained, **small)
        return module, lambda model, image: model(image).logits

    feeds = picture(pretrained, 224, 224)
    return exported("vit", pretrained, make, feeds, output_names=["logits"], dynamic_axes={"image": {0: "batch"}})


def detr(pretrained: bool) -> Path:
    def make() -> Any:
        import transformers

        backbone = transformers.ResNetConfig(
            embedding_size=16, hidden_sizes=[32, 64], depths=[1, 1], out_features=["stage2"]
        )
        small = {"backbone_config": backbone, **SMALL_STACKS}
        module = _transformer("DetrForObjectDetection", "facebook/detr-resnet-50", pretrained, **small)
        return module, lambda model, image: model(image).to_tuple()[:2]

    axes = {"image": {0: "batch", 2: "height", 3: "width"}}
    feeds = picture(pretrained, 128, 160)
    return exported("detr", pretrained, make, feeds, output_names=["logits", "boxes"], dynamic_axes=axes)


def whisper(pretrained: bool) -> tuple[Path, Path]:
    """The encoder and the decoder."""
    small = {"vocab_size": 1000, "pad_token_id": 0, **SMALL_STACKS}

    @cache
    def whole() -> Any:
        return _transformer("WhisperForConditionalGeneration", "openai/whisper-tiny", pretrained, **small)

    def decode(model: Any, tokens: Any, audio: Any) -> Any:
        hidden = model.model.decoder(tokens, tokens * 0 + 1, encoder_hidden_states=audio, use_cache=False)[0]
        return model.proj_out(hidden)

    features = {"features": np.zeros((1, 80, 3000), np.float32)}
    state = {"tokens": np.ones((1, 3), np.int64), "audio": np.zeros((1, 1500, 384 if pretrained else 64), np.float32)}
    settings = {"output_names": ["logits"], "dynamic_axes": {"tokens": {1: "length"}}}
    return (
        exported(
            "whisper-encoder",
            pretrained,
            lambda: (whole().model.encoder, lambda model, x: model(x)[0]),
            features,
            output_names=["audio"],
        ),
        exported("whisper-decoder", pretrained, lambda: (whole(), decode), state, **settings),
    )


def gpt2_cache(pretrained: bool, length: int = 0) -> Feeds:
    layers, heads = (6, 12) if pretrained else (2, 2)
    return {f"past{i}": np.zeros((1, heads, length, 64), np.float32) for i in range(2 * layers)}


def gpt2(pretrained: bool) -> Path:
    """Takes tokens, their positions, a mask and the cache; gives logits and the next cache."""

    def step(model: Any, tokens: Any, positions: Any, mask: Any, *past: Any) -> Any:
        import transformers

        state = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = model(tokens, past_key_values=state, attention_mask=mask, position_ids=positions).logits
        return logits, *(part for layer in state.layers for part in (layer.keys, layer.values))

    def make() -> Any:
        small = {"n_embd": 128, "n_layer": 2, "n_head": 2, "vocab_size": 5000}
        return _transformer("GPT2LMHeadModel", "distilbert/distilgpt2", pretrained, **small), step

    past = gpt2_cache(pretrained, 2)
    feeds = {"tokens": np.ones((1, 3), np.int64), "positions": np.array([[2, 3, 4]]), "mask": np.ones((1, 5), np.int64)}
    axes = {"tokens": {1: "new"}, "positions": {1: "new"}, "mask": {1: "all"}} | {name: {2: "old"} for name in past}
    outputs = ["logits", *(f"next_{name}" for name in past)]
    return exported("gpt2", pretrained, make, feeds | past, output_names=outputs, dynamic_axes=axes)


def detector() -> Path:
    """A seeded detector in YOLO's style: two scales, an upsampling neck, decoded boxes and non-maximum suppression."""

    def make() -> Any:
        import torch
        import torchvision
        from torch import nn

        def block(inputs: int, outputs: int, stride: int) -> Any:
            layers = nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.SiLU())
            nn.init.kaiming_normal_(layers[0].weight)
            return layers

        def decode(raw: Any, stride: int) -> Any:
            rows, columns = torch.meshgrid(torch.arange(raw.shape[2]), torch.arange(raw.shape[3]), indexing="ij")
            centres = torch.stack([columns, rows], -1).reshape(-1, 2) + 0.5
            before, after, classes = raw[0].flatten(1).t().sigmoid().split([2, 2, 4], 1)
            return torch.cat([(centres - 4 * before) * stride, (centres + 4 * after) * stride, classes], 1)

        def forward(parts: Any, image: Any) -> Any:
            stem, down, neck, fine_head, coarse_head = parts
            fine = stem(image)
            coarse = down(fine)
            coarse = coarse + nn.functional.max_pool2d(coarse, 5, 1, 2)
            fine = neck(torch.cat([nn.functional.interpolate(coarse, scale_factor=2.0), fine], 1))
            found = torch.cat([decode(fine_head(fine), 8), decode(coarse_head(coarse), 16)])
            scores, labels = found[:, 4:].max(1)
            likely = scores > 0.55
            boxes, scores, labels = found[likely, :4], scores[likely], labels[likely]
            kept = torchvision.ops.nms(boxes + 1000 * labels[:, None], scores, 0.45)
            return boxes[kept], scores[kept], labels[kept]

        stem = nn.Sequential(block(3, 8, 2), block(8, 16, 2), block(16, 32, 2))
        parts = [stem, block(32, 64, 2), block(96, 32, 1), nn.Conv2d(32, 8, 1), nn.Conv2d(64, 8, 1)]
        return nn.ModuleList(parts), forward

    settings = {"output_names": ["boxes", "scores", "labels"], "dynamic_axes": {"image": {2: "height", 3: "width"}}}
    return exported("detector", False, make, picture(False, 96, 128), **settings)


def _piper_outline() -> onnx.ModelProto:
    """The voice's graph. Each large weight has no elements, and its spread in its doc string."""
    path = export_folder() / "piper-outline.onnx"
    if not path.exists():
        model = onnx.load(_voice_file(PIPER))
        for weight in model.graph.initializer:
            if len(weight.raw_data) > 64 and weight.data_type == onnx.TensorProto.FLOAT:
                values = onnx.numpy_helper.to_array(weight)
                weight.doc_string, weight.raw_data = json.dumps([float(values.mean()), float(values.std())]), b""
        onnx.save(model, path)
    return onnx.load(path)


def _voice_file(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("rhasspy/piper-voices", name))


def piper(pretrained: bool) -> tuple[Path, Feeds]:
    """A voice, and its inputs with both noise scales at zero. The pretrained one says SENTENCE."""
    rng = np.random.default_rng(0)
    if pretrained:
        path, table = _voice_file(PIPER), json.loads(_voice_file(PIPER + ".json").read_text())["phoneme_id_map"]
        ids = [table[symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]
    else:
        path, model, ids = Path(_scratch().name) / "piper-seeded.onnx", _piper_outline(), rng.integers(3, 130, 31)
        for weight in model.graph.initializer:
            if weight.doc_string:
                mean, deviation = json.loads(weight.doc_string)
                weight.raw_data = rng.normal(mean, deviation / 2, weight.dims).astype(np.float32).tobytes()
        onnx.save(model, path)
    return path, {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}


def whisper_features(speech: np.ndarray) -> np.ndarray:
    """From Piper's samples."""
    import scipy.signal
    import transformers

    sound = np.pad(scipy.signal.resample_poly(speech.ravel(), 16000, 22050), 4000)
    return transformers.WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="np").input_features


def decode(model: str, tokens: list[int]) -> str:
    import transformers

    return transformers.AutoTokenizer.from_pretrained(model).decode(tokens, skip_special_tokens=True).strip()
