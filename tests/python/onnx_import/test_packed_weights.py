"""Files whose weights come as small integers in blocks, judged by ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import onnx.reference
import pytest
from onnx import helper

import camshaft
from support import random, refusal
from support.judges import assert_agrees, assert_close, session

MS = "com.microsoft"


def model_of(nodes, feeds, outputs=("y",), **weights):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [f"{name}0", *x.shape[1:]])
        for name, x in feeds.items()
    ]
    constants = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "g", declared, list(map(helper.make_empty_tensor_value_info, outputs)), constants)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(MS, 1)], ir_version=10
    )


def steps(*shape, low=0, high=256, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def products(engine):
    return [layer.kind for layer in engine.layers() if "matmul" in layer.kind]


def n_bits(inputs, output="y", **attributes):
    return helper.make_node("MatMulNBits", inputs, [output], domain=MS, **attributes)


@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize(
    ("bits", "block", "depth"), [(4, 32, 160), (4, 16, 40), (4, 128, 256), (8, 64, 192), (2, 32, 96)]
)
def test_matmul_n_bits(bits, block, depth, zero_points):
    blocks, feeds = -(-depth // block), {"x": random(2, 3, depth)}
    weights = {"w": steps(40, blocks, block * bits // 8), "s": random(40 * blocks, seed=1), "b": random(40)}
    if zero_points == "packed":
        weights["z"] = steps(40 * -(-blocks * bits // 8), seed=2)
    elif zero_points == "float":
        if bits != 4:
            pytest.skip("ONNX Runtime has float zero points for 4 bits alone")
        weights["z"] = random(40, blocks, seed=2) + 8
    node = n_bits(["x", "w", "s", "z" if zero_points else "", "", "b"], bits=bits, block_size=block, K=depth, N=40)
    engine = assert_agrees(
        model_of([node], feeds, **weights), feeds, {"x": random(1, 3, depth)}, {"x": random(19, 3, depth)}
    )
    assert engine.weight_bytes < 40 * blocks * (block * max(bits, 4) / 8 + 10) + 400


def test_inputs_that_are_spread_over_the_blocks():
    feeds = {"x": random(3, 64)}
    order = np.random.default_rng(0).permutation(64).astype(np.int32) // 16

    def model(**zero_points):
        node = n_bits(["x", "w", "s", "z" if zero_points else "", "g"], bits=4, block_size=16, K=64, N=8)
        return model_of([node], feeds, w=steps(8, 4, 8), s=random(8, 4), g=order, **zero_points)

    assert_agrees(model(), feeds)
    packed = steps(8, 2, seed=1)
    unpacked = np.stack([packed & 15, packed >> 4], -1).reshape(8, 4).astype(np.float32)
    assert_agrees(model(z=unpacked), feeds)
    # With g_idx, ONNX Runtime's CPU kernel takes 8 in place of every packed zero point, so it judges them as floats.
    expected = session(model(z=unpacked)).run(None, feeds)[0]
    assert_close(camshaft.build(model(z=packed), tune=False).run(feeds)["y"], expected)
    order[5] = -1
    with refusal("g_idx holds -1, but there are 4 blocks"):
        camshaft.build(model())


def test_products_of_one_input_are_joined():
    feeds = {"x": random(2, 64)}
    nodes = [n_bits(["x", f"w{i}", f"s{i}"], f"p{i}", bits=4, block_size=32, K=64, N=16) for i in range(2)]
    nodes += [helper.make_node("Softmax", [f"p{i}"], [f"y{i}"]) for i in range(2)]
    weights = {f"w{i}": steps(16, 2, 16, seed=i) for i in range(2)} | {
        f"s{i}": random(32, seed=i) / 50 for i in range(2)
    }
    assert len(products(assert_agrees(model_of(nodes, feeds, ["y0", "y1"], **weights), feeds))) == 1


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [(ml_dtypes.int4, -8, 8), (ml_dtypes.uint4, 0, 16), (np.int8, -128, 128), (np.uint8, 0, 256)],
)
@pytest.mark.parametrize("reader", ["MatMul", "Gemm", "Gather", "Add"])
def test_blocked_dequantize_linear(reader, dtype, low, high, has_zero_points):
    axis, shape, blocks = (0, (120, 48), (4, 48)) if reader == "MatMul" else (1, (48, 120), (48, 4))
    weights = {"w": steps(*shape, low=low, high=high, dtype=dtype), "s": random(*blocks)}
    if has_zero_points:
        weights["z"] = steps(*blocks, low=low, high=high, dtype=dtype, seed=1)
    feeds = {"x": np.array([[3, -1], [47, 0]]) if reader == "Gather" else random(48, 120)}
    nodes = [
        helper.make_node("DequantizeLinear", list(weights), ["real"], axis=axis, block_size=32),
        helper.make_node(
            reader,
            ["real", "x"] if reader == "Gather" else ["x", "real"],
            ["y"],
            **({"transB": 1} if reader == "Gemm" else {}),
        ),
    ]
    model = model_of(nodes, feeds, **weights)
    # ONNX Runtime would round the activations of the product that it makes of these nodes.
    expected = onnx.reference.ReferenceEvaluator(model).run(None, feeds)[0]
    engine = camshaft.build(model, tune=False, allow_fallback=False)
    np.testing.assert_allclose(engine.run(feeds)["y"], expected, atol=1e-5 * np.abs(expected).max())
    if reader != "Add":
        assert engine.weight_bytes < 48 * 128 * (0.5 if high <= 16 else 1) + 48 * 4 * 5 + 200


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "gather_axis", "quantize_axis"),
    [
        (np.uint8, 4, 0, 1),
        (np.uint8, 8, 0, 1),
        (ml_dtypes.int4, 4, 0, 1),
        (ml_dtypes.uint4, 4, 0, 1),
        (ml_dtypes.int4, 4, 1, 0),
    ],
)
def test_gather_block_quantized(dtype, bits, gather_axis, quantize_axis, has_zero_points):
    limits = {"dtype": dtype, "low": int(ml_dtypes.iinfo(dtype).min), "high": int(ml_dtypes.iinfo(dtype).max) + 1}
    per_byte = 8 // bits if dtype == np.uint8 else 1
    blocks = (64, 4) if quantize_axis == 1 else (4, 64)
    weights = {"w": steps(64, 64 // per_byte, **limits), "s": random(*blocks)}
    if has_zero_points:
        weights["z"] = steps(blocks[0], blocks[1] // per_byte, seed=1, **limits)
    feeds = {"x": np.array([[3, -1], [63, 0]])}
    attributes = {"bits": bits, "block_size": 16, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    node = helper.make_node("GatherBlockQuantized", ["w", "x", *list(weights)[1:]], ["y"], domain=MS, **attributes)
    engine = assert_agrees(model_of([node], feeds, **weights), feeds)
    if gather_axis == 0:
        assert engine.weight_bytes < 64 * 64 * bits / 8 + 256 * 5 + 200
        assert not engine.run({"x": np.array([[64, -65]])})["y"].any()


def test_a_table_that_is_also_a_product_is_stored_once():
    feeds = {"x": np.array([3, 200])}
    nodes = [
        helper.make_node("Reshape", ["w", "rows"], ["table"]),
        helper.make_node("GatherBlockQuantized", ["table", "x", "s"], ["e"], domain=MS, bits=4, block_size=32),
        n_bits(["e", "w", "s"], bits=4, block_size=32, K=256, N=512),
    ]
    weights = {"w": steps(512, 8, 16), "s": random(512, 8), "rows": np.array([512, 128])}
    engine = assert_agrees(model_of(nodes, feeds, **weights), feeds)
    assert engine.weight_bytes < weights["w"].nbytes + weights["s"].nbytes + 200


def test_weights_of_the_wrong_size_are_refused():
    feeds = {"x": random(1, 64)}
    node = n_bits(["x", "w", "s"], bits=4, block_size=32, K=64, N=8)
    with refusal("MatMulNBits"):
        camshaft.build(model_of([node], feeds, w=steps(8, 2, 15), s=random(16)))
