"""ONNX's own node tests, and the back-end interface that they go through."""

import numpy as np
import onnx
import pytest

from camshaft import onnx_backend
from support import ROOT, node_cases, refusal, relu
from support.judges import assert_agrees

SHARDS = 16
# The cases on plain tensors that are refused, by the start of their names, and what the error must say.
REFUSED = {
    "adagrad": "training operators",
    "adam": "training operators",
    "ai_onnx_ml": "not supported",
    "image_decoder": "image files",
    "maxunpool_export_with_output_shape": "ambiguous",
    "momentum": "training operators",
    "nesterov_momentum": "training operators",
}
# These expect FP32 rounding noise, to within less than its size, where the exact result is zero.
NOISY = ("dft_inverse", "dft_inverse_opset19")


def is_as_expected(name, case, outcome):
    if name in NOISY:
        return outcome.verdict != "refused"
    if name in node_cases.UNALIGNED_CORNERS:
        return outcome.verdict == "wrong"
    for prefix, words in REFUSED.items():
        if name.startswith(prefix):
            return outcome.verdict == "refused" and words in outcome.detail
    if node_cases.is_plain(case):
        return outcome.verdict == "passed"
    return outcome.verdict == "refused" and ("support" in outcome.detail or "must be tensors" in outcome.detail)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_case_passes_or_is_refused_by_name(shard):
    surprises = []
    for name, case in sorted(node_cases.cases().items())[shard::SHARDS]:
        outcome = node_cases.run(case)
        if not is_as_expected(name, case, outcome):
            surprises.append(f"{name}: {outcome.verdict}: {outcome.detail}")
    assert not surprises, "\n".join(surprises)


@pytest.mark.full
@pytest.mark.parametrize("shard", range(SHARDS))
def test_dynamic_sizes_change_no_answer(shard):
    surprises = []
    for name, case in sorted(node_cases.cases().items())[shard::SHARDS]:
        outcome = node_cases.run(case, dynamic=True)
        # Random numbers for a dynamic shape come from another generator.
        if not (name.startswith("training_dropout") or is_as_expected(name, case, outcome)):
            surprises.append(f"{name}: {outcome.verdict}: {outcome.detail}")
    assert not surprises, "\n".join(surprises)


@pytest.mark.parametrize("name", NOISY)
def test_the_noisy_cases_miss_only_where_the_exact_result_is_zero(name):
    case = node_cases.cases()[name]
    inputs, (expected,) = case.data_sets[0]
    spectrum = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    exact = np.stack([spectrum.real, spectrum.imag], -1)
    (actual,) = onnx_backend.run_model(case.model, inputs)
    np.testing.assert_allclose(actual, exact, rtol=0, atol=2 * np.finfo(np.float32).eps * np.abs(exact).max())
    misses = ~np.isclose(actual, expected, case.rtol, case.atol)
    np.testing.assert_allclose(exact[misses], 0, atol=1e-12)


@pytest.mark.parametrize("name", node_cases.UNALIGNED_CORNERS)
def test_the_cases_with_unaligned_corners_agree_with_onnx_runtime(name):
    case = node_cases.cases()[name]
    image, scales = case.data_sets[0][0]
    assert_agrees(case.model, {"X": image, "scales": scales})


def test_the_manual_lists_every_operator_of_the_standard():
    page = (ROOT / "docs/reference/operators.md").read_text()
    operators = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    assert {name for name in operators if f"| {name} |" not in page} == set()


def test_inputs_go_by_position_or_by_name():
    x = np.float32([[-1, 0, 2]])
    model = onnx_backend.prepare(relu(), "CPU")
    for inputs in (x, [x], {"x": x}):
        assert model.run(inputs)["y"].tolist() == [[0, 0, 2]]
    with refusal("takes 1 inputs (x)", "not 2"):
        model.run([x, x])


def test_one_node_runs_alone():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert onnx_backend.run_node(node, [np.float32([1, 5]), np.float32(3)])[0].tolist() == [1, 3]


def test_devices_go_by_the_standard_names():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:99")
