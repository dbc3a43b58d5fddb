"""Lower precisions on pretrained models and real input."""

import numpy as np
import onnxruntime
import pytest

import camshaft
from support import architectures, relative_error
from support.real_inputs import CALIBRATION_PHOTOGRAPHS, SENTENCES, TEST_PHOTOGRAPHS, crops

pytestmark = pytest.mark.full


def onnx_runtime_int8(path, samples, folder):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        rest = iter(samples)

        def get_next(self):
            return next(self.rest, None)

    quantization.quantize_static(path, folder / "int8.onnx", Reader(), per_channel=True)
    return onnxruntime.InferenceSession(folder / "int8.onnx", providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_resnet_keeps_its_answers(name, tmp_path):
    def make():
        import timm

        return timm.create_model(f"hf_hub:timm/{name}.a1_in1k", pretrained=True), lambda model, image: model(image)

    samples, pictures = list(crops(CALIBRATION_PHOTOGRAPHS, 8)), list(crops(TEST_PHOTOGRAPHS, 72))
    path = architectures.exported(name, True, make, samples[0], output_names=["logits"])

    def answers(**options):
        engine = camshaft.build(path, **options)
        return np.array([engine.run(picture)["logits"].argmax() for picture in pictures])

    exact, peer = answers(), onnx_runtime_int8(path, samples, tmp_path)
    agreement = {
        "fp16": np.mean(answers(precision="fp16") == exact),
        "int8": np.mean(answers(precision="int8", samples=samples, tolerance=np.inf) == exact),
        "peer": np.mean([peer.run(None, picture)[0].argmax() for picture in pictures] == exact),
    }
    print(agreement)
    assert agreement["fp16"] >= 0.99
    assert agreement["int8"] >= agreement["peer"]


@pytest.mark.parametrize(("precision", "tolerance", "least"), [("fp16", None, 0.9999), ("int8", 0.1, 0.99)])
def test_minilm_keeps_its_embeddings(precision, tolerance, least):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path, vocabulary = (hf_hub_download("Xenova/all-MiniLM-L6-v2", n) for n in ("onnx/model.onnx", "tokenizer.json"))
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    feeds = [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        for ids in (np.array([tokenizer.encode(sentence).ids]) for sentence in SENTENCES)
    ]
    budget = {} if tolerance is None else {"samples": feeds[:5], "tolerance": tolerance}
    engines = camshaft.build(path), camshaft.build(path, precision=precision, **budget)
    for feed in feeds[5:]:
        exact, narrow = (engine.run(feed)["last_hidden_state"][0].mean(0) for engine in engines)
        cosine = exact @ narrow / np.linalg.norm(exact) / np.linalg.norm(narrow)
        print(precision, cosine, len(engines[1].notes))
        assert cosine >= least


@pytest.mark.parametrize("measured", [False, True])
def test_an_overflow_in_t5_is_mended(measured):
    import transformers

    def make():
        model = transformers.T5EncoderModel.from_pretrained("google-t5/t5-small")
        model.encoder.block[3].layer[1].DenseReluDense.wo.weight.data *= 300
        return model, lambda encoder, ids: encoder(ids).last_hidden_state

    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    ids = np.array(tokenizer(" ".join(SENTENCES)).input_ids)
    samples = [{"ids": ids[None, start : start + 24]} for start in (0, 24, 48)]
    path = architectures.exported("loud-t5", True, make, samples[0], output_names=["states"])

    engine = camshaft.build(path, precision="fp16", **({"samples": samples, "tolerance": 1e-2} if measured else {}))
    assert relative_error(engine.run(samples[0])["states"], camshaft.build(path).run(samples[0])["states"]) < 1e-2
    products = [layer for layer in engine.layers() if "matmul" in layer.kind or layer.kind == "attention"]
    narrow = sum(layer.flops for layer in products if layer.inputs[0].dtype == "float16")
    share = narrow / sum(layer.flops for layer in products)
    print(share)
    assert share >= 0.8
