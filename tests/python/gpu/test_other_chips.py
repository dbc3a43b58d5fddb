"""Builds for chips that are not at hand, with the real NVRTC and a stand-in driver (tests/stand_in) that holds each
launch to the chip's limits. Nothing is computed there."""

import json
import os
from importlib import metadata

import numpy as np
import pytest

import camshaft
from support import ROOT, gated_conv, parse, python, random, saved

DRIVER = ROOT / "build/tests/stand_in"
CHIPS = [75, 80, 86, 89, 100, 120]

pytestmark = pytest.mark.skipif(not (DRIVER / "libcuda.so.1").exists(), reason="`make test` builds the stand-in driver")

LOAD_AND_RUN = """
import json, sys
import camshaft
from camshaft.cli.bench import complete

options = {"device": "cuda", "tune": False, "allow_fallback": False}
if sys.argv[1].endswith("decoder"):
    generator = camshaft.Generator(sys.argv[1], **options)
    generator.generate([1] * 40, max_new_tokens=3, stop_tokens=[])
    engine = generator.decoder
else:
    engine = camshaft.load(sys.argv[1], **options)
    engine.run(complete(engine, {}, {}))
profiles = range(len(engine.profiles) or 1)
print(json.dumps([(layer.kind, layer.tactic) for profile in profiles for layer in engine.layers(profile)]))
"""
TENSOR_CORE_FAMILIES = {"mma_product", "attention_mma", "inverted_residual", "unpacked_product", "recurrent"}
STREAMING_FAMILIES = {"few_rows", "matrix_vector", "decode_attention"}


def nvrtc(package):
    return str(next(file.locate() for file in metadata.files(package) if file.name.startswith("libnvrtc.so")))


@pytest.fixture
def on_chip(tmp_path):
    """Runs Python under the stand-in. Its launches go to `on_chip.log`."""

    def run(chip, *arguments, cuda=13000, status=0, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CAMSHAFT_CUDA_")} | {
            "LD_LIBRARY_PATH": f"{DRIVER}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
            "STAND_IN_CHIP": str(chip),
            "STAND_IN_CUDA": str(cuda),
            "STAND_IN_LOG": str(run.log),
        }
        return python(*arguments, status=status, env=environment | variables, timeout=900)

    run.log = tmp_path / "launches"
    return run


def run_plan(on_chip, chip, plan):
    """Each layer's kind and tactic, and for each launch its kernel's name and what kinds of instruction it holds."""
    result = on_chip(chip, "-c", LOAD_AND_RUN, plan, CAMSHAFT_CUDA_LIBRARIES="none")
    return json.loads(result.stdout), [line.split() for line in on_chip.log.read_text().splitlines()]


def plan_of(model, path, **options):
    """A plan holds a portable graph, so one for the CPU is built anew for the chip that loads it."""
    camshaft.build(model, device="cpu", tune=False, **options).save(path)
    return path


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    import torch
    import torchvision
    import transformers

    from support.decoders import seeded

    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    resnet = torchvision.models.resnet50().eval()
    bert = transformers.BertModel(transformers.BertConfig(num_hidden_layers=1, vocab_size=100)).eval()
    tokens = {"input_ids": torch.ones(2, 64, dtype=torch.int64), "attention_mask": torch.ones(2, 64, dtype=torch.int64)}
    llama = seeded("llama", hidden_size=256, intermediate_size=512, vocab_size=1024)
    for name, packing in (("decoder", None), ("int4 decoder", "int4")):
        options = {"device": "cpu", "precision": "fp16", "weight_precision": packing, "max_batch": 1, "tune": False}
        camshaft.Generator(llama, **options).save(folder / name)
    lstm = torch.nn.LSTM(256, 256, num_layers=2, bidirectional=True).eval()
    return {
        "decoder": folder / "decoder",
        "int4 decoder": folder / "int4 decoder",
        "lstm": plan_of(lstm, folder / "lstm", example_inputs=(torch.ones(20, 8, 256),), precision="fp16"),
        "resnet50": plan_of(resnet, folder / "resnet", example_inputs=(torch.ones(2, 3, 64, 64),), precision="fp16"),
        "bert": plan_of(bert, folder / "bert", example_inputs=tokens, precision="fp16"),
    }


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", ["resnet50", "bert", "decoder", "int4 decoder", "lstm"])
def test_heavy_layers_are_fast_and_within_the_chips_limits(on_chip, models, name, chip):
    layers, launches = run_plan(on_chip, chip, models[name])
    heavy = [
        tactic for kind, tactic in layers if any(op in kind for op in ("conv", "matmul", "attention", "recurrent"))
    ]
    assert len(heavy) >= 4
    assert {tactic.split("/")[0] for tactic in heavy} <= TENSOR_CORE_FAMILIES | STREAMING_FAMILIES
    assert any(tactic.startswith("attention_mma") for tactic in heavy) == (name not in ("resnet50", "lstm"))
    assert len(launches) >= len(layers)
    assert [launch for launch in launches if "fp64" in launch] == []


@pytest.mark.parametrize(("chip", "precision"), [(75, "int8"), (89, "fp8"), (100, "fp8"), (120, "fp8")])
def test_eight_bit_products_use_tensor_cores(on_chip, tmp_path, chip, precision):
    model = parse("(float[256, 128] x) => (float[256, 64] y) { y = MatMul(x, w) }", w=random(128, 64))
    _, launches = run_plan(on_chip, chip, plan_of(model, tmp_path / "m.plan", precision=precision, ranges={"x": 4.0}))
    assert ["mma_gemm", "mma"] in launches


SAMPLING_AND_REQUANTISING = """(
    FLOAT[1, 4, 8, 8] x, FLOAT[1, 5, 5, 2] grid, FLOAT[1, 800, 1] sound, FLOAT[1, 18, 6, 6] offsets, FLOAT[3, 4] boxes,
    uint8[1, 4, 8, 8] image, uint8[6, 8] rows
) => (FLOAT[] sampled, FLOAT[] spectrum, FLOAT[] deformed, FLOAT[] regions, FLOAT[] noise, uint8[] c, uint8[] p) {
    sampled = GridSample<padding_mode = "reflection">(x, grid)
    spectrum = STFT(sound, step, window)
    deformed = DeformConv(x, w, offsets)
    regions = RoiAlign<sampling_ratio = 2>(x, boxes, owners)
    noise = RandomNormalLike(x)
    c = QLinearConv(image, scale, zero, filters, scale, zero, scale, zero)
    p = QLinearMatMul(rows, scale, zero, matrix, scale, zero, scale, zero)
}"""


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_fp64_is_used_only_where_the_model_asks(on_chip, tmp_path, name, dtype):
    reals = {"window": np.hanning(64).astype(dtype), "w": random(4, 4, 3, 3).astype(dtype)}
    steps = {"filters": np.ones((4, 4, 3, 3), np.uint8), "matrix": np.ones((8, 8), np.uint8), "zero": np.uint8(3)}
    others = {"step": np.int64(16), "owners": np.zeros(3, np.int64), "scale": np.float32(0.1)}
    model = parse(SAMPLING_AND_REQUANTISING.replace("FLOAT", name), **reals, **steps, **others)
    _, launches = run_plan(on_chip, 86, plan_of(model, tmp_path / "m.plan"))
    assert any("fp64" in launch for launch in launches) == (dtype == np.float64)


@pytest.fixture
def plan_from(on_chip, tmp_path):
    def make(package):
        model, plan = saved(gated_conv(), tmp_path / "m.onnx"), tmp_path / "m.plan"
        on_chip(86, "-m", "camshaft", "build", model, "-o", plan, "--no-tune", CAMSHAFT_NVRTC=nvrtc(package))
        return ("-c", "import camshaft, sys; print(camshaft.load(sys.argv[1], device='cuda').notes)", plan)

    return make


def test_a_plan_from_cuda_13_is_compiled_again_for_a_cuda_12_driver(on_chip, plan_from):
    load = plan_from("nvidia-cuda-nvrtc")
    assert on_chip(86, *load, CAMSHAFT_NVRTC="/nowhere").stdout == "()\n"
    notes = on_chip(86, *load, cuda=12040, CAMSHAFT_NVRTC=nvrtc("nvidia-cuda-nvrtc-cu12")).stdout
    assert "need CUDA 13, and the driver runs CUDA 12" in notes
    assert "compiled again" in notes
    refusal = on_chip(86, *load, cuda=12040, status=1, CAMSHAFT_NVRTC=nvrtc("nvidia-cuda-nvrtc")).stderr
    assert "need CUDA 13, and the driver runs CUDA 12" in refusal
    assert "pip install nvidia-cuda-nvrtc-cu12" in refusal


@pytest.mark.parametrize("cuda", [12000, 13000])
def test_a_plan_from_cuda_12_needs_no_compiler(on_chip, plan_from, cuda):
    assert on_chip(86, *plan_from("nvidia-cuda-nvrtc-cu12"), cuda=cuda, CAMSHAFT_NVRTC="/nowhere").stdout == "()\n"


@pytest.mark.parametrize(("chip", "is_advised"), [(100, True), (120, False)])
def test_the_build_says_when_a_missing_library_would_help(on_chip, tmp_path, chip, is_advised):
    text = "(float16[16384, 2048] x, float16[2048, 2048] w) => (float16[16384, 2048] y) { y = MatMul(x, w) }"
    build = "import camshaft, sys; print(camshaft.build(sys.argv[1], device='cuda', tune=False).notes)"
    notes = on_chip(
        chip, "-c", build, saved(parse(text), tmp_path / "m.onnx"), CAMSHAFT_CUDA_LIBRARY_PATH=str(tmp_path)
    )
    assert ("camshaft[libraries]" in notes.stdout) == is_advised


def test_the_report_names_the_card_and_each_layer_that_is_wrong(on_chip, tmp_path):
    path = tmp_path / "card.json"
    result = on_chip(75, "-m", "camshaft", "bench", "--report", path, "--no-tune", status=1)
    document = json.loads(path.read_text())
    assert (document["device"]["architecture"], document["driver_cuda"]) == ("sm_75", "13.0")
    assert {row["precision"] for row in document["layers"]} == {"fp32", "fp16", "int8", "int4"}
    # The stand-in leaves every result zero.
    assert {(row["is_right"], row["error"]) for row in document["layers"]} == {(False, 1)}
    assert f"{len(document['layers'])} layers failed" in result.stderr
