"""The provider inside a stock ONNX Runtime, judged by that one's own CPU provider."""

import json
import os
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import camshaft
from support import (
    ROOT,
    gated_conv,
    image_model,
    lookup,
    needs_gpu,
    node_cases,
    non_zero,
    parse,
    python,
    random,
    relu,
    saved,
)
from support.judges import assert_close, session

OURS, THEIRS = "CamshaftExecutionProvider", "CPUExecutionProvider"
OPTIMUM = Path(os.environ.get("CAMSHAFT_TEST_OPTIMUM") or f"{sys.prefix}/optimum")


@pytest.fixture(autouse=True)
def _registered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Profiles are written here.
    camshaft.ort.register()


def provided(model, **options):
    settings = onnxruntime.SessionOptions()
    settings.enable_profiling, settings.log_severity_level = True, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    providers = [(OURS, {"tune": False} | options), THEIRS]
    made = onnxruntime.InferenceSession(source, settings, providers=providers)
    assert made.get_providers() == [OURS, THEIRS]
    return made


def what_ran(made):
    """How many engines of ours have run, and the operators that ONNX Runtime has."""
    events = json.loads(Path(made.end_profiling()).read_text())
    nodes = {event["name"]: event["args"] for event in events if "provider" in event.get("args", {})}.values()
    work = [node for node in nodes if not node["op_name"].startswith("Memcpy")]
    return sum(node["provider"] == OURS for node in work), {n["op_name"] for n in work if n["provider"] == THEIRS}


def agrees(model, *feeds, tolerance=1e-5, **options):
    made, judge = provided(model, **options), session(model)
    for inputs in feeds:
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        for actual, expected in zip(made.run(None, arrays), judge.run(None, arrays), strict=True):
            assert_close(actual, expected, tolerance)
    return what_ran(made)


def with_ml(model):
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    return model


def test_one_engine_runs_every_shape():
    feeds = [{"x": random(*shape)} for shape in ((1, 3, 8, 8), (4, 3, 17, 5), (0, 3, 4, 4), (2, 3, 500, 401))]
    assert agrees(image_model(), *feeds) == (1, set())


def test_an_output_s_size_may_depend_on_data():
    assert agrees(non_zero(), *({"x": np.array(x, np.float32)} for x in ([0, 1, 2], [0], range(500)))) == (1, set())


def test_onnx_runtime_keeps_what_camshaft_lacks():
    body = """a = MatMul(x, w)  b = ai.onnx.ml.Normalizer<norm = "L2">(a)  side = Neg(a)  c = Add(b, side)
              text = Cast<to = 8>(c)  d = Cast<to = 1>(text)  y = Mul(d, a)"""
    model = with_ml(parse(f"(float[N, 4] x) => (float[N, 4] y, float[N, 4] c) {{ {body} }}", w=random(4, 4)))
    assert agrees(model, {"x": random(3, 4)}) == (2, {"Normalizer", "Add", "Cast"})  # Nothing gives b's rank.
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("b", onnx.TensorProto.FLOAT, [None, 4]))
    assert agrees(model, {"x": random(3, 4)}, {"x": random(7, 4)}) == (3, {"Normalizer", "Cast"})


def test_a_model_with_nothing_for_camshaft_still_runs():
    made = provided(parse("(string[N] x) => (string[N] y) { y = StringConcat(x, x) }"))
    assert made.run(None, {"x": np.array(["ab"], object)})[0].tolist() == ["abab"]
    assert what_ran(made) == (0, {"StringConcat"})


def test_a_sequence_stays_whole_on_one_side():
    body = "a = Neg(x)  b = Abs(x)  s = SequenceConstruct(a, b)  y = ConcatFromSequence<axis = 0>(s)"
    assert agrees(parse(f"(float[N] x) => (float[M] y) {{ {body} }}"), {"x": random(3)}) == (1, set())
    made = provided(parse(f"(float[N] x) => (float[M] y, seq(float[N]) s) {{ {body} }}"))
    assert made.run(["y"], {"x": np.ones(1, np.float32)})[0].tolist() == [-1, 1]
    assert what_ran(made) == (1, {"SequenceConstruct", "ConcatFromSequence"})


def test_a_node_that_would_be_built_for_each_value_is_left():
    model = parse("(float[N, 3] x, int64[1] k) => (float[M] y) { a = Exp(x)  y = ReduceSum<keepdims = 0>(a, k) }")
    assert agrees(model, *({"x": random(4, 3), "k": [axis]} for axis in (0, 1))) == (1, {"ReduceSum"})


def test_an_input_of_unknown_rank_is_taken_once_it_has_shapes():
    model = parse("(float[] x) => (float[] y) { y = Relu(x) }")
    assert agrees(model, {"x": random(2)}, {"x": random(2, 3)}) == (0, {"Relu"})
    assert agrees(model, {"x": random(2, 3)}, shapes="x=1x3:2x3:4x3") == (1, set())


def branching(operator):
    then = f"then () => (float[N, 4] p) {{ q = MatMul(a, w)  p = {operator}(q) }}"
    step = "step (int64 i, bool go, float[N, 4] v) => (bool on, float[N, 4] u) { on = Identity(go)  u = Add(v, x) }"
    body = f"""a = Exp(x)  b = If<then_branch = {then}, else_branch = other () => (float[N, 4] r) {{ r = Neg(a) }}>(c)
               y = Loop<body = {step}>(n, c, b)"""
    return with_ml(parse(f"(float[N, 4] x, bool c, int64 n) => (float[N, 4] y) {{ {body} }}", w=random(4, 4)))


def test_control_flow_is_taken_whole_or_not_at_all():
    feeds = [{"x": random(3, 4), "c": c, "n": 2} for c in (True, False)]
    assert agrees(branching("Relu"), *feeds) == (1, set())
    engines, theirs = agrees(branching("ai.onnx.ml.Binarizer"), *feeds)
    assert engines == 2 and {"If", "Binarizer"} <= theirs and "Loop" not in theirs


def test_sizes_of_one_name_may_differ_as_onnx_runtime_allows():
    model = parse("(float[N, 2] a, float[N, 2] b) => (float[M, 2] y) { y = Concat<axis = 0>(a, b) }")
    assert agrees(model, *({"a": random(2, 2), "b": random(rows, 2)} for rows in (2, 5))) == (1, set())


def test_a_weight_that_is_also_an_input_may_be_given():
    model = parse("(float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=random(2, seed=1))
    assert agrees(model, {"x": random(2)}, {"x": random(2), "w": random(2, seed=2)}) == (1, set())


def test_weights_in_other_files(tmp_path):
    (tmp_path / "é").mkdir()
    onnx.save(gated_conv(), tmp_path / "é/m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    for path in str(tmp_path / "é/m.onnx"), "é/m.onnx":
        assert agrees(path, {"x": random(2, 3, 16, 16)}) == (1, set())


def test_quantised_weights_stay_with_their_layers():
    weights = {"q": np.arange(-8, 8, dtype=np.int8).reshape(4, 4), "s": np.array(0.1, np.float32)}
    body = "w = DequantizeLinear(q, s)  a = Exp(x)  b = Sin(a)  y = MatMul(b, w)"
    model = parse(f"(float[N, 4] x) => (float[N, 4] y) {{ {body} }}", **weights)
    assert agrees(model, {"x": random(3, 4)}, excluded_operators="Sin") == (2, {"Sin"})
    engines, theirs = agrees(model, {"x": random(3, 4)}, excluded_operators="MatMul", tolerance=2e-2)
    assert engines == 1 and theirs


def test_build_options_are_provider_options(tmp_path):
    x, exact = {"x": random(2, 3, 16, 16)}, session(gated_conv())
    narrow = provided(gated_conv(), precision="bf16", shapes="x=1x3x16x16:2x3x16x16:4x3x16x16")
    assert 1e-4 < np.abs(narrow.run(None, x)[0] - exact.run(None, x)[0]).max() < 0.2
    with pytest.raises(Exception, match=r'INVALID_ARGUMENT.*"x".* 5'):
        narrow.run(None, {"x": random(5, 3, 16, 16)})
    assert agrees(gated_conv(), x, tune=True, cache_dir=tmp_path / "kept", threads=1) == (1, set())
    assert any(path.is_file() for path in (tmp_path / "kept").rglob("*"))
    assert agrees(gated_conv(), x, device="cpu") == (1, set())
    assert agrees(non_zero(), {"x": random(5)}, device="cpu") == (1, set())


def test_each_part_gets_the_options_for_its_own_inputs_and_nodes():
    body = "[first] p = Exp(a)  q = Sin(p)  [last] y = Add(q, b)"
    model = parse(f"(float[N] a, float[M] b) => (float[N] y) {{ {body} }}")
    options = {"shapes": "a=1:4:8; b=1:4:8", "layer_precisions": "first=fp32; last=fp32", "precision": "fp16"}
    feeds = {"a": random(3), "b": random(3)}
    assert agrees(model, feeds, excluded_operators="Sin", tolerance=2e-3, **options) == (2, {"Sin"})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"precison": "fp16"}, 'no option "precison"'),
        ({"precision": "fp17"}, "fp17"),
        ({"device": "tpu"}, 'unknown device "tpu"'),
        ({"io_precision": "fp16"}, "changes a model's inputs"),
        ({"shapes": "z=1x3"}, 'names "z"'),
        ({"shapes": "x=1x4"}, "is fixed at 3"),
        ({"shapes": "x=4x3:2x3:1x3"}, "min <= opt <= max"),
    ],
)
def test_a_bad_option_is_an_error_that_names_it(options, words):
    with pytest.raises(Exception, match=words):
        provided(relu(), **options)


def test_a_run_that_fails_says_why_and_the_session_goes_on():
    made = provided(lookup())
    with pytest.raises(Exception, match=r'"pick".*\b7\b'):
        made.run(None, {"i": np.array([7])})
    assert made.run(None, {"i": np.array([2])})[0].tolist() == [[5, 6]]
    assert what_ran(made) == (1, set())


def test_many_threads_share_a_session():
    made, judge = provided(image_model()), session(image_model())
    feeds = [{"x": random(1 + seed % 3, 3, 8 + seed % 5, 9, seed=seed)} for seed in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for inputs, (y,) in zip(feeds, pool.map(lambda inputs: made.run(None, inputs), feeds), strict=True):
            assert_close(y, judge.run(None, inputs)[0])


@needs_gpu
@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
@pytest.mark.parametrize("outputs", ["float[N] y, float[1] end", "float[N] y, float[1] end, float[N] x"])
def test_copies_that_overlap_a_run_give_each_thread_its_own_answers(mode, outputs):
    model = parse(f"(float[N] x, int64[1] i) => ({outputs}) {{ y = Neg(x)  end = Gather(x, i) }}")
    settings = onnxruntime.SessionOptions()
    settings.execution_mode, settings.log_severity_level = getattr(onnxruntime.ExecutionMode, mode), 4
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    made = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=[(OURS, {"tune": False})])
    names = [output.name for output in made.get_outputs()]

    def run(turn):
        x = np.full((5, 60_000, 3_000_000)[turn % 3], turn, np.float32)
        if turn % 7 == 0:
            with pytest.raises(Exception, match=str(x.size)):
                made.run(None, {"x": x, "i": np.array([x.size])})
        expected, asked = {"y": -x, "end": x[-1:], "x": x}, names[turn % 2 :]
        for name, actual in zip(asked, made.run(asked, {"x": x, "i": np.array([-1])}), strict=True):
            assert np.array_equal(actual, expected[name])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(120)))


@needs_gpu
def test_a_run_with_feeds_on_both_sides_follows_the_default_stream():
    torch = pytest.importorskip("torch")
    made = provided(parse("(float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }"))
    b = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(3, np.float32), "cuda")
    layout = {"shape": (3,), "typestr": "<f4", "data": (b.data_ptr(), False), "version": 2}
    view = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout))
    for turn in range(3):
        torch.cuda._sleep(20_000_000)
        view.fill_(turn)
        assert made.run(None, {"a": np.ones(3, np.float32), "b": b})[0].tolist() == [turn + 1] * 3


@pytest.mark.parametrize("memory", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_io_binding(memory):
    made, x = provided(relu()), random(5, 3)
    given = onnxruntime.OrtValue.ortvalue_from_numpy(x, memory)
    result = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros_like(x), memory)
    binding = made.io_binding()
    binding.bind_ortvalue_input("x", given)
    binding.bind_ortvalue_output("y", result)
    made.run_with_iobinding(binding)
    np.testing.assert_array_equal(result.numpy(), np.maximum(x, 0))
    binding.bind_output("y", memory)
    made.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == memory
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], np.maximum(x, 0))


@needs_gpu
def test_pytorch_s_gpu_tensors_are_used_in_place():
    torch = pytest.importorskip("torch")
    made = provided(relu())
    x, y = torch.zeros(4096, 3, device="cuda"), torch.zeros(4096, 3, device="cuda")
    binding = made.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    for _ in range(3):  # A copy made at binding would not see these.
        x.normal_()
        made.run_with_iobinding(binding)
        assert torch.equal(y, x.relu())


def test_the_provider_may_be_chosen_by_device_and_outlives_its_registration():
    saved(relu(), Path("relu.onnx"))
    script = f"""
import gc, numpy as np, onnxruntime as ort, camshaft.ort
for _ in range(2):
    ort.register_execution_provider_library("any name", camshaft.ort.library_path())
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == "{OURS}"][:1], {{"tune": "0"}})
    print(ort.InferenceSession("relu.onnx", options).run(None, {{"x": np.float32([[-1, 0, 2]])}})[0])
    del options
    gc.collect()
    ort.unregister_execution_provider_library("any name")
"""
    assert python("-c", script).stdout == "[[0. 0. 2.]]\n" * 2


@pytest.mark.parametrize("step", [9, pytest.param(1, marks=pytest.mark.full)])
def test_whatever_node_test_onnx_runtime_passes_it_passes_with_the_provider(step):
    def passes(case, make):
        made = make(case.model)
        for inputs, outputs in case.data_sets:
            feeds = dict(zip((x.name for x in made.get_inputs()), map(node_cases.as_array, inputs), strict=True))
            for actual, expected in zip(made.run(None, feeds), outputs, strict=True):
                node_cases.compare(case, actual, node_cases.as_array(expected))
        return made

    tally, wrong = Counter(), {}
    for name, case in sorted(node_cases.cases().items())[::step]:
        try:
            passes(case, session)
        except Exception:
            continue
        try:
            engines, theirs = what_ran(passes(case, provided))
            tally["whole" if not theirs else "part" if engines else "none"] += 1
        except Exception as error:
            wrong[name] = str(error)
    print(tally)
    assert not wrong
    assert tally["whole"] > 0.85 * tally.total()


def test_every_benchmark_that_imports_onnx_runtime_first_turns_its_telemetry_off():
    texts = {path.name: path.read_text() for path in (ROOT / "bench").glob("*.py")}
    imports = {name: re.search(r"^ *(import|from) onnxruntime", text, re.M) for name, text in texts.items()}
    before = {name: texts[name][: found.start()] for name, found in imports.items() if found}
    assert before
    assert not [name for name, text in before.items() if 'os.environ["ORT_DISABLE_TELEMETRY"] = "1"' not in text]


@pytest.mark.skipif(not OPTIMUM.exists(), reason=f"needs {OPTIMUM}, which `make test` installs")
def test_sentence_transformers_and_optimum_only_name_the_provider():
    environment = os.environ | {"PYTHONPATH": f"{OPTIMUM}:{os.environ['PYTHONPATH']}"}
    python(Path(__file__).with_name("through_optimum.py"), env=environment)
