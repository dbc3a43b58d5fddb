"""ONNX Runtime's mixtures of experts, and the prepacked weights that its CUDA quantiser writes."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnxruntime.quantization.cuda_quantizer import CudaQuantizer

import camshaft
from support import random, refusal
from support.judges import assert_agrees, assert_close, one_node, session

EXPERTS, HIDDEN, INNER, TOKENS = 4, 64, 128, 7
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2, "normalize_routing_weights": 1}
X, LOGITS = random(TOKENS, HIDDEN), random(TOKENS, EXPERTS, seed=1)


def matrices(rows, columns, seed):
    return random(EXPERTS, rows, columns, seed=seed) / np.float32(columns**0.5)


FUSED, FIRST, SECOND = matrices(2 * INNER, HIDDEN, 2), matrices(INNER, HIDDEN, 3), matrices(HIDDEN, INNER, 4)
THIRD = matrices(INNER, HIDDEN, 5)


def with_weights(operator, given, weights, **attributes):
    """A node whose number of tokens is dynamic, and whose other inputs are constants."""
    model, feeds = one_node(f"com.microsoft.{operator}", [*given, *weights], **attributes)
    for value in model.graph.input[: len(given)]:
        value.type.tensor_type.shape.dim[0].dim_param = "N" if len(value.type.tensor_type.shape.dim) == 2 else "B"
    for value in model.graph.input[len(given) :]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(value.name), value.name))
    del model.graph.input[len(given) :]
    return model, feeds


def result_of(model, feeds, **options):
    return camshaft.build(model, tune=False, allow_fallback=False, **options).run(feeds)["out0"]


def quantised(weights, quantise, *settings):
    """Each expert's steps, and its scales."""
    return [np.stack(part) for part in zip(*(quantise(torch.tensor(w), *settings) for w in weights), strict=True)]


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"activation_type": "gelu", "k": 3},
        {"activation_type": "silu", "k": 2, "normalize_routing_weights": 1},
        SWIGLU | {"activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.8},
    ],
)
def test_floats(attributes):
    first = FUSED if "swiglu_fusion" in attributes else FIRST
    weights = [first, random(*first.shape[:2], seed=6), SECOND, random(EXPERTS, HIDDEN, seed=7)]
    model, feeds = with_weights("MoE", [X, LOGITS], weights, **attributes)
    one_token = {name: x[:1] for name, x in feeds.items()}
    crowded = {"in0": random(300, HIDDEN), "in1": random(300, EXPERTS) + np.float32([0, -90, 3, 0])}
    # A GPU records a routing when it sees it again, and then replays it.
    assert_agrees(model, *[feeds, one_token, crowded] * 4)


def test_an_expert_runs_only_on_its_own_tokens():
    broken = FIRST.copy()
    broken[1] = np.nan
    y = result_of(*with_weights("MoE", [X[None], LOGITS], [broken, None, SECOND], activation_type="identity"))
    assert np.isnan(y[0]).any(1).tolist() == (LOGITS.argmax(1) == 1).tolist()


def unpacked(packed, bits):
    return np.float32(packed[..., None] >> np.arange(0, 8, bits) & (2**bits - 1)).reshape(*packed.shape[:-1], -1)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("block", "has_zero_points"), [(0, False), (0, True), (32, False), (32, True)])
def test_quantised_weights(bits, block, has_zero_points):
    draw, weights, zero_points, floats = np.random.default_rng(0), [], [], []
    for rows, columns in FUSED.shape[1:], SECOND.shape[1:]:
        groups = (EXPERTS, rows, columns // block) if block else (EXPERTS, rows)
        steps = draw.integers(256, size=(EXPERTS, rows, columns * bits // 8), dtype=np.uint8)
        scales, bias = np.float32(draw.uniform(0.1, 0.4, groups) / 2**bits), random(EXPERTS, rows)
        weights += [steps, scales, bias]
        zero_points.append(draw.integers(256, size=(*groups[:-1], -(-groups[-1] * bits // 8)), dtype=np.uint8))
        centres = unpacked(zero_points[-1], bits)[..., : groups[-1], None] if has_zero_points else 2 ** (bits - 1)
        real = (unpacked(steps, bits).reshape(*groups, -1) - centres) * scales[..., None]
        floats += [real.reshape(EXPERTS, rows, columns), bias]
    weights += [None] * 3 + zero_points if has_zero_points else []
    model, feeds = with_weights("QMoE", [X, LOGITS], weights, expert_weight_bits=bits, block_size=block, **SWIGLU)
    engine = assert_agrees(model, feeds, tolerance=2e-2)  # ONNX Runtime may round the activations to 8 bits.
    assert_close(
        engine.run(feeds)["out0"], session(with_weights("MoE", [X, LOGITS], floats, **SWIGLU)[0]).run(None, feeds)[0]
    )
    large = [tensor for layer in engine.layers() for tensor in layer.inputs if tensor.shape[:1] == (2 * INNER,)]
    assert "uint8" in {tensor.dtype for tensor in large}


def mixed(weights, hidden):
    """The sum over all experts, of which most have a weight of zero."""
    x = torch.tensor(X)
    return torch.einsum("te,ehi,eti->th", weights, torch.tensor(SECOND), hidden(lambda w: x @ torch.tensor(w).mT))


@pytest.mark.parametrize(
    ("attributes", "first", "third", "hidden"),
    [
        ({"activation_type": "silu"}, FIRST, THIRD, lambda p: F.silu(p(FIRST)) * p(THIRD)),
        ({"activation_type": "relu2"}, FIRST, None, lambda p: F.relu(p(FIRST)) ** 2),
        (
            {"activation_type": "geglu", "swiglu_fusion": 2},
            np.concatenate([FIRST, THIRD], 1),
            None,
            lambda p: F.gelu(p(FIRST), approximate="tanh") * p(THIRD),
        ),
        (
            {"activation_type": "swiglu", "swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
            FIRST,
            THIRD,
            lambda p: F.silu(p(FIRST)).clamp(max=0.5) * p(THIRD).clamp(-0.5, 0.5),
        ),
    ],
)
def test_the_activations_that_only_cuda_has(attributes, first, third, hidden):
    y = result_of(*with_weights("MoE", [X, LOGITS], [first, None, SECOND, None, third], k=EXPERTS, **attributes))
    assert_close(y, mixed(torch.tensor(LOGITS).softmax(1), hidden).numpy())


@pytest.mark.full
def test_the_sparse_mixer_is_that_of_phi():
    from transformers.models.phimoe.modeling_phimoe import sparsemixer

    logits = 1 + LOGITS / 50
    shares, experts = sparsemixer(torch.tensor(logits), 0.01, training=False)
    y = result_of(*with_weights("MoE", [X, logits], [FIRST, None, SECOND], k=2, use_sparse_mixer=1))
    assert_close(y, mixed(torch.zeros(logits.shape).scatter(1, experts, shares), lambda p: p(FIRST).relu()).numpy())


@pytest.mark.parametrize("normalises", [0, 1])
def test_routing_weights_apart_from_the_logits(normalises):
    first, second = (quantised(w, CudaQuantizer.qmoe_per_channel_quantize, 8, False) for w in (FUSED, SECOND))
    weights = [*first, None, *second, *[None] * 7, np.abs(random(TOKENS, EXPERTS, seed=9))]
    settings = SWIGLU | {"normalize_routing_weights": normalises, "expert_weight_bits": 8}
    assert_agrees(*with_weights("QMoE", [X, LOGITS], weights, **settings))


def test_older_files_declare_their_matrices_transposed():
    assert_agrees(*with_weights("MoE", [X, LOGITS], [FIRST.reshape(SECOND.shape), None, SECOND.reshape(FIRST.shape)]))


def test_quantised_experts_need_not_normalise_their_routing_weights():
    """ONNX Runtime's QMoE for the CPU always does, unlike its MoE."""
    first, second = (quantised(w, CudaQuantizer.qmoe_per_channel_quantize, 8, False) for w in (FUSED, SECOND))
    settings = SWIGLU | {"normalize_routing_weights": 0}
    model, feeds = with_weights("QMoE", [X, LOGITS], [*first, None, *second], expert_weight_bits=8, **settings)
    shares = torch.tensor(LOGITS).softmax(1).topk(2).values.sum(1, keepdim=True).numpy()
    assert_close(result_of(model, feeds), session(model).run(None, feeds)[0] * shares)


@pytest.mark.parametrize("bits", [4, 8])
def test_experts_that_are_prepacked_for_cuda(bits):
    def node(prepacks, dtype, reshapes=False, **attributes):
        weights = []
        for w in FUSED, SECOND:
            steps, scales = quantised(w, CudaQuantizer.qmoe_per_channel_quantize, bits, prepacks)
            weights += [steps.reshape(*w.shape[:2], -1) if reshapes else steps, scales.astype(dtype), None]
        given = [X.astype(dtype), LOGITS.astype(dtype)]
        return with_weights("QMoE", given, weights, expert_weight_bits=bits, **SWIGLU, **attributes)

    model, feeds = node(False, np.float32)
    expected = np.float16(session(model).run(None, feeds)[0])
    for case in node(True, np.float16), node(True, np.float16, True, weights_prepacked=1):
        assert_close(result_of(*case), expected, 4e-3)
    assert_close(result_of(*node(False, np.float16, weights_prepacked=0)), expected, 4e-3)
    with refusal("QMoE", "set the node's weights_prepacked"):
        result_of(*node(True, np.float16, True))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("layout", "chip"), [(1, 80), (2, 90)])
def test_a_product_that_is_prepacked_for_cuda(bits, layout, chip):
    w, x = torch.tensor(SECOND[0]), random(3, INNER)
    sizes = {"N": HIDDEN, "K": INNER, "bits": bits, "block_size": 64}
    plain = CudaQuantizer.matmulnbits_blockwise_quantize(w, bits, 64, flatten_qweight=False)
    prepacked = CudaQuantizer.matmulnbits_prepacked_blockwise_quantize(w, bits, 64, chip)
    model, feeds = with_weights("MatMulNBits", [x], plain, **sizes)
    y = result_of(*with_weights("MatMulNBits", [x], prepacked, weight_prepacked=layout, **sizes))
    assert_close(y, session(model).run(None, feeds)[0])


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"k": 5}, "k"),
        ({"activation_type": "swiglu"}, "swiglu_fusion"),
        ({"use_sparse_mixer": 1}, "k = 2"),
        (SWIGLU, "elements"),
    ],
)
def test_a_malformed_mixture_is_refused(attributes, words):
    with refusal("MoE", words):
        result_of(*with_weights("MoE", [X, LOGITS], [FIRST, None, SECOND], **attributes))
