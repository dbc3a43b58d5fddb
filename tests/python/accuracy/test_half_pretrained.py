"""Pretrained models in FP16 with no samples, on real input, against ONNX Runtime in FP32."""

import numpy as np
import onnxruntime
import pytest

import camshaft
from support import architectures, needs_gpu, relative_error

pytestmark = pytest.mark.full

FLAN, SMOL = "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Translate to German: The committee postponed its decision until next spring.",
    "Why do leaves turn yellow in autumn? Answer in one sentence, for a child of six.",
]
TEXT_AXES = {name: {0: "batch", 1: "length"} for name in ("ids", "mask")}


def pretrained(kind, name):
    import torch
    import transformers

    return getattr(transformers, kind).from_pretrained(name, attn_implementation="eager", dtype=torch.float32)


def tokens(name):
    """The prompts as one padded batch."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(PROMPTS)
    return {"ids": np.array([row.ids for row in rows]), "mask": np.array([row.attention_mask for row in rows])}


def exact(path, feeds):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feeds)[0]


def flan_encoder():
    def make():
        return pretrained("T5EncoderModel", FLAN), lambda model, ids, mask: model(ids, mask)[0]

    feeds = tokens(FLAN)
    return architectures.exported("flan-encoder", True, make, feeds, dynamic_axes=TEXT_AXES), feeds


def flan_decoder():
    def decode(model, answer, states, mask):
        return model(None, mask, answer, encoder_outputs=(states,), use_cache=False).logits

    path, prompts = flan_encoder()
    answer = np.pad(prompts["ids"][:, 4:12], [(0, 0), (1, 0)])
    feeds = {"answer": answer, "states": exact(path, prompts), "mask": prompts["mask"]}
    axes = {"answer": {0: "batch", 1: "new"}, "states": TEXT_AXES["mask"], "mask": TEXT_AXES["mask"]}
    path = architectures.exported(
        "flan-decoder", True, lambda: (pretrained("T5ForConditionalGeneration", FLAN), decode), feeds, dynamic_axes=axes
    )
    return path, feeds


def whisper_encoder():
    speech = exact(*architectures.piper(True))
    return architectures.whisper(True)[0], {"features": architectures.whisper_features(speech)}


def whisper_decoder():
    said = [50258, 50259, 50359, 50363, 440, 1702, 6292, 21026, 16704, 670, 264, 14847, 3000, 13]
    return architectures.whisper(True)[1], {"tokens": np.array([said]), "audio": exact(*whisper_encoder())}


def dinov2():
    def make():
        return pretrained("Dinov2Model", "facebook/dinov2-small"), lambda model, image: model(image)[0]

    feeds = {"image": architectures.cat(224, 224) * 2.2}
    return architectures.exported("dinov2", True, make, feeds), feeds


def smollm2():
    def make():
        return pretrained("LlamaForCausalLM", SMOL), lambda model, ids, mask: model(ids, mask, use_cache=False).logits

    feeds = tokens(SMOL)
    return architectures.exported("smollm2", True, make, feeds, dynamic_axes=TEXT_AXES), feeds


BOUNDS = {flan_encoder: 1e-2} | dict.fromkeys((flan_decoder, whisper_encoder, whisper_decoder, dinov2, smollm2), 2e-2)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("model", BOUNDS)
def test_fp16_needs_no_samples(model, device):
    path, feeds = model()
    engine = camshaft.build(path, precision="fp16", device=device, tune=device != "cpu")
    (output,) = engine.run(feeds).values()
    error = relative_error(output, exact(path, feeds))
    products = [layer for layer in engine.layers() if "matmul" in layer.kind or "attention" in layer.kind]
    narrow = sum(layer.flops for layer in products if layer.inputs[0].dtype == "float16")
    share = narrow / sum(layer.flops for layer in products)
    print(f"{model.__name__}: error {error:.2e}, with {share:.0%} of the products' work in FP16")
    assert error < BOUNDS[model]
    assert share > 0.8
