"""FP4, FP8 in blocks, and products with such weights. ml_dtypes does the judge's rounding."""

import ml_dtypes
import numpy as np
import pytest

import camshaft
from support import parse, random, refusal, relative_error
from support.judges import assert_close, check_node, run_node

FP4, FP8, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
MS = "com.microsoft."
X = random(3, 64) * np.float32([[1], [20], [0.05]])
X[1, :32] = 0


def rounded(x, dtype):
    most = float(ml_dtypes.finfo(dtype).max)
    return np.float32(x.clip(-most, most).astype(dtype))


def nvfp4(x, outer):
    """The steps, the blocks' scales and the values that they stand for."""
    blocks = x.reshape(len(x), -1, 16)
    scales = rounded(np.abs(blocks).max(-1, keepdims=True) / (outer * np.float32(6)), FP8)
    steps = rounded(blocks / np.where(scales == 0, 1, scales * outer), FP4)
    return steps.reshape(x.shape), scales[..., 0], (steps * (scales * outer)).reshape(x.shape)


def mxfp8(x):
    blocks = x.reshape(len(x), -1, 32)
    exponents = np.ceil(np.log2(np.maximum(np.abs(blocks).max(-1, keepdims=True) / 448, 2.0**-127)))
    steps = rounded(blocks / 2**exponents, FP8)
    return steps.reshape(x.shape), np.uint8(exponents[..., 0] + 127), np.float32(steps * 2**exponents).reshape(x.shape)


def results(body, outputs="float[3, 64] y", precision="fp32", **constants):
    model = parse(f"(float[N, 64] x) => ({outputs.replace('[3', '[N')}) {{ {body} }}", 24, **constants)
    return list(camshaft.build(model, precision=precision, tune=False, allow_fallback=False).run({"x": X}).values())


W = random(8, 64, seed=1)
OUTER, W_OUTER = (np.float32(np.abs(x).max() / 6 / 448) for x in (X, W))
NVFP4_INPUT = """q, s = trt.TRT_FP4DynamicQuantize<axis = -1, block_size = 16, scale_type = 17>(x, outer)
    wide = DequantizeLinear(s, outer)  y = DequantizeLinear<axis = -1, block_size = 16>(q, wide)"""
MX_INPUT = """q, s = trt.TRT_MXFP8DynamicQuantize<axis = -1, block_size = 32, output_dtype = 17>(x)
    y = trt.TRT_MXFP8DequantizeLinear<axis = -1, block_size = 32, output_dtype = 1>(q, s)"""
PRODUCT = " z = Gemm<transB = 1>(y, w)"


def test_activations_are_quantised_by_blocks():
    assert_close(results(NVFP4_INPUT, outer=OUTER)[0], nvfp4(X, OUTER)[2], 1e-7)
    y, exponents = results(MX_INPUT, "float[3, 64] y, uint8[3, 2] s")
    assert_close(y, mxfp8(X)[2], 0)
    assert_close(exponents, mxfp8(X)[1])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("packed", [False, True])
def test_an_nvfp4_layer(packed, precision):
    steps, scales, values = nvfp4(W, W_OUTER)
    weights = "t = DequantizeLinear(ws, wo)  w = DequantizeLinear<axis = -1, block_size = 16>(wq, t)"
    constants = {"wq": steps.astype(FP4), "ws": scales.astype(FP8), "wo": W_OUTER}
    if not packed:
        weights, constants = "w = trt.TRT_FP4QDQ<block_size = 16>(plain)", {"plain": W}
    (z,) = results(f"{NVFP4_INPUT} {weights} {PRODUCT}", "float[3, 8] z", precision, outer=OUTER, **constants)
    assert relative_error(z, nvfp4(X, OUTER)[2] @ values.T) < (1e-6 if precision == "fp32" else 2e-3)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("operator", "kind"), [("trt.TRT_MXFP8DequantizeLinear", np.uint8), ("DequantizeLinear", E8M0)]
)
def test_an_mxfp8_layer(operator, kind, precision):
    steps, exponents, values = mxfp8(W)
    weights = f"w = {operator}<axis = -1, block_size = 32, output_dtype = 1>(wq, ws)"
    (z,) = results(
        f"{MX_INPUT} {weights} {PRODUCT}", "float[3, 8] z", precision, wq=steps.astype(FP8), ws=exponents.view(kind)
    )
    assert relative_error(z, mxfp8(X)[2] @ values.T) < (1e-6 if precision == "fp32" else 2e-3)


def test_given_scales_and_casts():
    steps, exponents, _ = mxfp8(X)
    (y,) = run_node("trt.TRT_MXFP8QuantizeLinear", X, exponents, axis=-1, block_size=32)
    assert_close(np.float32(y), steps, 0)
    assert_close(results("q = Cast<to = 23>(x)  y = Cast<to = 1>(q)")[0], rounded(X, FP4), 0)
    with refusal("multiple of the block size"):
        run_node("trt.TRT_FP4DynamicQuantize", X, np.float32(1), block_size=48, outputs=2)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bitsandbytes_weights(quant_type):
    codes = np.random.default_rng(0).integers(256, size=5 * 32, dtype=np.uint8)
    check_node(MS + "MatMulBnb4", X, codes, random(10) ** 2, K=64, N=5, block_size=32, quant_type=quant_type)


def test_products_with_weights_in_small_floats():
    (steps, scales, values), bias = nvfp4(W, W_OUTER), random(8)
    nibbles = steps.astype(FP4).view(np.uint8)
    weights = [nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales.astype(FP8).view(np.uint8), W_OUTER]
    assert_close(run_node(MS + "MatMulBlockQuantizedFp4Weight", X, *weights, None, bias)[0], X @ values.T + bias)

    (steps, exponents, values), step = mxfp8(W), np.float32(0.25)
    inputs = [X, steps.astype(FP8), np.float32(exponents.view(E8M0)), step, bias]
    (y,) = run_node(MS + "MatMulBlockQuantizedFp8Weight", *inputs, block_size=32)
    assert_close(y, rounded(X / step, FP8) * step @ values.T + bias)

    (y,) = run_node(
        MS + "GemmFloat8", X.astype(FP8), W.astype(FP8), bias, step, step, transB=1, beta=1.0, activation="RELU"
    )
    assert_close(y, (rounded(X, FP8) @ rounded(W, FP8).T / 16 + bias).clip(0))


def test_fusions_of_products_with_packed_weights():
    def packed(columns, depth, seed):
        steps = np.random.default_rng(seed).integers(256, size=(columns, depth // 32, 32), dtype=np.uint8)
        scales = random(columns, depth // 32, seed=seed) / 500
        return [steps, scales], ((np.float32(steps) - 128) * scales[..., None]).reshape(columns, depth).T

    (a, wa), (b, wb), (c, wc), (d, wd) = packed(8, 64, 0), packed(8, 64, 1), packed(32, 64, 2), packed(8, 32, 3)
    skip, gamma, bias = random(3, 64, seed=4), random(64, seed=5), random(8, seed=6)
    normal = (X + skip) / np.sqrt(((X + skip) ** 2).mean(-1, keepdims=True) + np.float32(0.01)) * gamma
    common = {"K": 64, "bits": 8, "block_size": 32}

    y, total = run_node(
        MS + "MatMulNBitsMlp", X, skip, gamma, *a, bias, *b, outputs=2, N=8, activation="silu", epsilon=0.01, **common
    )
    gate = normal @ wa + bias
    assert_close(y, gate / (1 + np.exp(-gate)) * (normal @ wb))
    assert_close(total, X + skip)

    qkv = run_node(
        MS + "MatMulNBitsQkv", X, skip, gamma, *c, None, *a, bias, *b, outputs=3, Nq=32, Nkv=8, epsilon=0.01, **common
    )
    for actual, expected in zip(qkv, [normal @ wc, gate, normal @ wb], strict=True):
        assert_close(actual, expected)
    assert_close(run_node(MS + "MatMulNBitsQLoRA", X, *a, *c, *d, N=8, **common)[0], X @ wa + X @ wc @ wd)
