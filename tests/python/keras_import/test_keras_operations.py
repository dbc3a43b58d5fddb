"""Every function of `keras.ops` is converted, as Keras judges."""

import inspect
import re

import numpy as np
import pytest

import camshaft
from camshaft.keras import to_torch
from support import random, refusal
from support.keras_files import run, run_torch
from support.keras_judge import assert_converts, assert_matches, flat, predicted, traced

pytestmark = pytest.mark.full

# These take one tensor of [2, 3, 4], or two.
OF_ONE = """
    abs absolute angle arcsinh arctan cbrt ceil celu conj conjugate copy cos cosh deg2rad elu erf erfc exp exp2 expm1
    fabs floor gelu glu hard_shrink hard_sigmoid hard_silu hard_swish hard_tanh isreal leaky_relu log_sigmoid
    log_softmax negative rad2deg real reciprocal relu relu6 round selu sigmoid sign signbit silu sin sinc sinh
    soft_shrink softmax softplus softsign sparse_plus sparse_sigmoid sparsemax square squareplus stop_gradient swish tan
    tanh tanh_shrink trunc zeros_like ones_like ravel fliplr flipud flip transpose tril triu diff sort argsort normalize
    convert_to_tensor array rot90 trapezoid rms_normalization layer_normalization rfft diagonal trace
"""
OF_A_FRACTION = "arccos arcsin arctanh log log2 log10 log1p rsqrt sqrt"
OF_SPECIAL_VALUES = "isfinite isinf isnan isneginf isposinf nan_to_num"
OF_TWO = """
    add subtract multiply divide true_divide maximum minimum fmax fmin arctan2 copysign hypot heaviside logaddexp
    logaddexp2 equal not_equal greater greater_equal less less_equal isclose allclose mod fmod floor_divide
    divide_no_nan append vdot outer inner kron cdist
"""
OF_INTEGERS = """
    bitwise_and bitwise_or bitwise_xor left_shift right_shift bitwise_left_shift bitwise_right_shift mod fmod
    floor_divide divide logical_and logical_or logical_xor ldexp isin
"""
OF_A_LIST = "concatenate stack hstack vstack dstack column_stack"
REDUCTIONS = "sum mean max min amax amin prod std var ptp median argmax argmin logsumexp cumsum cumprod average"
SKIPPING_NAN = "nansum nanmean nanmax nanmin nanprod nanstd nanvar nanmedian nanargmax nanargmin nancumsum nancumprod"


def whole(o, x):
    return o.cast(o.abs(x) * 2, "int32")


def with_nan(o, x):
    return o.where(x > 1, np.nan, x)


def each(names, use):
    return lambda o, x: [use(o, getattr(o, name), x) for name in names.split()]


def image(o, x):
    return o.reshape(o.concatenate([x, x * x, o.sin(x * 5), o.cos(x * 3), -x], 1), (-1, 4, 5, 3))


def larger(o, x):
    """Matrices of 12 by 12, which need loops."""
    return o.sin(o.reshape(x, (-1, 12, 1)) * random(12, 12) * 3)


def square(o, x):
    size = x.shape[1]
    return x[..., :size] + np.float32(np.eye(size)[::-1] * 4 + np.eye(size) * 2)


def positive(o, x):
    return o.matmul(x, o.swapaxes(x, 1, 2)) + np.eye(3, dtype=np.float32)


def wave(o, x):
    return o.view_as_complex(o.stack([x, o.sin(x * 4)], -1))


CORNERS = np.float32([[[0, 0], [4, 0], [0, 3], [4, 3]]] * 2)
KERNEL = random(3, 2, 3, 4, seed=3)
GROUPS = {
    "of_one": each(OF_ONE, lambda o, f, x: f(x)),
    "of_a_fraction": each(OF_A_FRACTION, lambda o, f, x: f(o.sigmoid(x * 3))),
    "of_special_values": each(OF_SPECIAL_VALUES, lambda o, f, x: f(o.round(x) / o.round(x * x / 2) / 1e38)),
    "of_two": each(OF_TWO, lambda o, f, x: f(x, o.flip(x, 2) + 0.1)),
    "of_integers": each(OF_INTEGERS, lambda o, f, x: f(o.cast(x * 9, "int32"), whole(o, x) + 1)),
    "of_a_list": each(OF_A_LIST, lambda o, f, x: f([x, x * 2])),
    "reductions": each(REDUCTIONS, lambda o, f, x: [f(x), f(x, axis=1), f(x, axis=-1)]),
    "skipping_nan": each(SKIPPING_NAN, lambda o, f, x: f(with_nan(o, x), axis=1)),
    "with_settings": lambda o, x: [
        *(o.leaky_relu(x, 0.3), o.elu(x, 0.4), o.celu(x, 2.0), o.threshold(x, 0.1, 5.0), o.round(x, 1)),
        *(o.gelu(x, False), o.softmax(x, (1, 2)), o.soft_shrink(x, 0.2), o.clip(x, -1, 0.5), o.arccosh(x * x + 1)),
        *(o.power(x, 2), o.float_power(o.abs(x), 1.5), o.full_like(x, 3), o.saturate_cast(x * 300, "uint8")),
        *(o.bitwise_not(whole(o, x)), o.bitwise_invert(whole(o, x)), o.logical_not(x > 0), whole(o, x) * 0.5),
        *(o.where(x > 0, 1.0, 0.0), o.select([x > 1, x > 0], [x, x * 2], -1.0), o.zeros_like(o.empty_like(x))),
    ],
    "along_axes": lambda o, x: [
        *(o.any(x > 1, 1), o.all(x > -1, (1, 2), True), o.count_nonzero(x[0] > 0, 1), o.prod(x, (0, 2), True)),
        *(o.moments(x, [1], True), o.quantile(x, 0.3, 1), o.percentile(x, [20, 70], (1, 2), "lower", True)),
        *(o.nanquantile(with_nan(o, x), 0.4, 2), o.nanpercentile(with_nan(o, x), 60, 2), o.max(x, 1, initial=0.5)),
        *(o.top_k(x, 2), o.in_top_k(whole(o, x)[:, 0, 0] % 4, x[:, 0], 2), o.average(x, 1, np.float32([1, 2, 3]))),
        *(
            o.norm(x, axis=1),
            o.norm(x, 1, (1, 2)),
            o.norm(x, 3, -1, True),
            o.sort(o.argpartition(o.argsort(x), 1)[..., :2]),
        ),
    ],
    "shapes": lambda o, x: [
        *(o.reshape(x, (-1, 6)), o.expand_dims(x, (0, 2)), o.squeeze(x[:, :1], 1), o.swapaxes(x, 0, 2)),
        *(o.moveaxis(x, 0, -1), o.roll(x, 2, 2), o.roll(x, -1), o.tile(x, (1, 2, 3)), o.repeat(x, 2, 1)),
        *(o.repeat(x, [1, 0, 2], 1), o.broadcast_to(x[0], (5, 3, 4)), o.split(x, [1, 3], 2)),
        *(
            o.array_split(x, 3, 2),
            o.hsplit(x, 3),
            o.vsplit(x[0], 3),
            o.dsplit(x, 2),
            o.unstack(x, axis=1),
            o.diag(x[0, 0], 1),
        ),
        *(o.diag(x[0], -1), o.diagflat(x[0]), o.meshgrid(x[0, 0], x[0, :, 0]), o.full((2, 2), x[0, 0, 0])),
        *(o.pad(x, ((0, 0), (1, 2), (2, 0)), mode) for mode in ("constant", "reflect")),
        *(o.pad(x, ((0, 0), (1, 2), (2, 0)), constant_values=3.0), o.rearrange(x, "b h (w c) -> b (c h) w", c=2)),
        *(f(o.abs(x[0, 0]), x[0, 1] ** 2, 4) for f in (o.linspace, o.logspace, o.geomspace)),
    ],
    "indices": lambda o, x: [
        *(x[:, 1:, None, ::2], o.get_item(x, 1), o.take(x, [2, 0], 1), o.take(x, whole(o, x))),
        *(o.take_along_axis(x, whole(o, x[:, :1]) % 3, 1), o.slice(x, (0, 1, 1), (1, 2, 2))),
        *(o.slice_update(x, (0, 1, 1), x[:1, :2, :2] * 2), o.scatter(np.int32([[0, 1], [2, 0]]), x[0, :2], (3, 2, 4))),
        *(
            o.scatter_update(x, np.int32([[1, 2]]), x[0, :1] * 2),
            o.one_hot(whole(o, x), 3),
            o.multi_hot(whole(o, x[0]), 7),
        ),
        *(f(x[0], np.int32([1, 0, 1]), 2) for f in (o.segment_sum, o.segment_max, o.segment_min, o.segment_prod)),
        *(o.digitize(x, np.float32([-1, 0, 0.5])), o.searchsorted(o.sort(x[0, 0]), x[0, 1], "right")),
        *(o.bincount(whole(o, x[0, 0]), minlength=9), o.histogram(o.ravel(x), 3, (-1, 1))),
        *(o.unravel_index(whole(o, x[0, 0]), (3, 3)), o.extract_sequences(x, 2, 2)),
    ],
    "products": lambda o, x: [
        *(o.matmul(x, KERNEL[0, 0].T), o.dot(x, KERNEL[0, 0].T), o.tensordot(x, x, ((1, 2), (1, 2)))),
        *(o.einsum("bij,bkj->bik", x, x), o.cross(x[..., :3], x[..., 1:]), o.cov(x[0]), o.corrcoef(x[0])),
        *(o.correlate(x[0, 0], x[0, 1, :2], mode) for mode in ("valid", "same", "full")),
        *(o.vander(x[0, 0], 3), o.matrix_power(x[..., :3], 3), o.det(x[..., :3])),
        *(o.fft((x, x * x)), o.fft2((x, x * x)), o.ifft2((x, x * x)), o.irfft((x, x * x))),
        o.stft(o.reshape(x, (-1, 12)), 4, 2, 6),
    ],
    "neural": lambda o, x: [
        *(o.conv(image(o, x), KERNEL, 2, "same"), o.depthwise_conv(image(o, x), KERNEL)),
        *(
            o.separable_conv(image(o, x), KERNEL, random(1, 1, 12, 2)),
            o.conv_transpose(image(o, x), KERNEL[..., :3], 2),
        ),
        *(o.max_pool(image(o, x), 2), o.average_pool(image(o, x), 2, 1), o.adaptive_max_pool(image(o, x), 3)),
        *(o.adaptive_average_pool(image(o, x), (2, 3)), o.batch_normalization(x, x[0, 0], x[0, 1] ** 2, -1)),
        o.dot_product_attention(image(o, x), image(o, x * 2), image(o, -x), is_causal=True),
        *(o.binary_crossentropy(o.sigmoid(x), o.sigmoid(-x)), o.categorical_crossentropy(o.softmax(x), x, True)),
        *(o.sparse_categorical_crossentropy(whole(o, x[..., 0]) % 4, o.softmax(x)), o.psnr(x, x * x, 2.0)),
        *(
            o.unfold(image(o, x), 2, padding=1),
            o.depth_to_space(x[:, None], 2),
            o.space_to_depth(image(o, x)[:, :, :4], 2),
        ),
        o.depth_to_space(o.tile(image(o, x), (1, 2, 1, 1)) * random(8, 1, 1), 2, "channels_first"),
        o.space_to_depth(image(o, x)[:, :, :4, :2], 2, "channels_first"),
    ],
    "images": lambda o, x: [
        *(o.image.resize(image(o, x), (7, 3), kind) for kind in ("bilinear", "nearest", "bicubic", "lanczos3")),
        *(o.image.resize(image(o, x), (2, 3), kind, antialias=True) for kind in ("bilinear", "bicubic", "lanczos5")),
        *(f(o.sigmoid(image(o, x))) for f in (o.image.rgb_to_grayscale, o.image.rgb_to_hsv, o.image.hsv_to_rgb)),
        o.image.pad_images(image(o, x), 1, 2, target_height=7, target_width=8),
        o.image.crop_images(image(o, x), 1, 2, 0, 1),
        *(o.image.extract_patches(image(o, x), 2), o.image.extract_patches(image(o, x), (3, 2), 1, padding="same")),
        *(o.image.extract_patches_3d(image(o, x)[..., None], 2), o.image.gaussian_blur(image(o, x), (3, 3), (1, 2))),
        *(o.image.map_coordinates(x[0], x[0, :2] * 3, 1, mode, 0.5) for mode in ("constant", "nearest", "wrap")),
        *(o.image.map_coordinates(x[0], x[0, :2] * 3, 0, mode) for mode in ("mirror", "reflect")),
        o.image.affine_transform(image(o, x), np.float32([[0.9, 0.2, 0.5, -0.1, 1.1, 0.3, 0, 0]] * 2)),
    ],
    "special": lambda o, x: [
        *(
            o.erfinv(o.tanh(x * 2)),
            o.i0(x),
            o.i0(x * 9),
            o.lgamma(x * 4),
            o.lgamma(o.exp(x * 3)),
        ),
        *(o.gammainc(o.exp(x), o.abs(x[0]) * 3), o.gammainc(x * 9 + 300, x[0] * 20 + 300), o.nextafter(x, x[0]) - x),
        *(f(o.cast(x * 90, "int32"), whole(o, x) * 6) for f in (o.gcd, o.lcm)),
        *(o.view(x, "int32") % 1000, o.view(x, "uint8"), o.view(o.view(x, "int16"), "float32")),
    ],
    "solvers": lambda o, x: [
        *(o.inv(square(o, x)), o.solve(square(o, x), x[..., :2]), o.solve(square(o, x), x[..., 0])),
        *(o.matrix_power(square(o, x), n) for n in (-2, 0)),
        *(o.slogdet(x[..., :3]), o.logdet(positive(o, x)), o.lu_factor(x), o.lu_factor(o.swapaxes(x, 1, 2)[:, :3])),
        *(o.solve_triangular(square(o, x), x, lower) for lower in (False, True)),
        *(o.cholesky(positive(o, x), upper) for upper in (False, True)),
        *(o.cholesky_inverse(o.cholesky(positive(o, x), upper), upper) for upper in (False, True)),
        *(o.qr(x), o.qr(o.swapaxes(x, 1, 2)), o.qr(o.swapaxes(x, 1, 2), "complete"), o.inv(square(o, larger(o, x)))),
    ],
    "spectra": lambda o, x: [
        *(o.svd(x, compute_uv=False), [o.abs(part) for part in (*o.svd(x, False), *o.eigh(positive(o, x) - 2))]),
        *(
            o.pinv(x),
            o.pinv(larger(o, x), 0.3),
            o.lstsq(o.transpose(x[0]), x[1, 0]),
            o.matrix_rank(o.tile(x, (1, 2, 1))),
        ),
    ],
    "sequences": lambda o, x: [
        *(o.ctc_decode(larger(o, x)[..., :3], np.int32([12, 7]), merge_repeated=merges) for merges in (False, True)),
        o.ctc_loss(np.int32([[1, 1, 3], [2, 4, 0]]), larger(o, x), np.int32([3, 2]), np.int32([12, 5])),
        *(o.istft((x, x * x), 6, 2, 6), o.istft((x, x * x), 4, 2, 6, 5, "hamming", False)),
        o.unique(whole(o, x[0, 0]), True, True, True, True, size=6, fill_value=9),
        o.unique(whole(o, x[0]) % 2, return_counts=True, axis=1, size=3),
    ],
    "beam_search": lambda o, x: [
        o.ctc_decode(larger(o, x)[..., :classes] * 2, np.int32([12, 7]), "beam_search", width, paths, mask_index=blank)
        for classes, width, paths, blank in ((3, 20, 5, 0), (7, 2, 2, None), (4, 1, 1, 2))
    ],
    "complex_numbers": lambda o, x: [
        *(f(wave(o, x)) for f in (o.real, o.imag, o.abs, o.angle, o.view_as_real, o.isreal)),
        *(o.view_as_real(f(wave(o, x))) for f in (o.conj, o.negative, o.square, o.reciprocal, o.sqrt, o.exp, o.log)),
        *(o.view_as_real(f(wave(o, x), o.polar(x, x[0] * 3))) for f in (o.add, o.subtract, o.multiply, o.divide)),
        *(o.view_as_real(z) for z in (wave(o, x) * x, x / wave(o, x), o.power(wave(o, x), 2.5), wave(o, x)[:, 1:])),
        *(o.view_as_real(z) for z in (o.sum(wave(o, x), 1), o.concatenate([wave(o, x), o.cast(x, "complex64")], 1))),
        o.view_as_real(o.matmul(wave(o, x), o.transpose(o.polar(x, x * x), (0, 2, 1)))),
        o.view_as_real(o.einsum("bij,bik->bjk", wave(o, x), o.conj(wave(o, -x)))),
        o.view_as_real(o.where(x > 0, wave(o, x), o.flip(wave(o, x), 1))),
        o.abs(o.view_as_complex(o.stack([x * 1e30, x * x * 1e30], -1))),
        o.sort(o.abs(o.eig(x[..., :3])[0])),
    ],
    "patches": lambda o, x: [
        *(o.fold(o.unfold(image(o, x), 2, 1, 1, 2), (5, 3), 2, 1, 1, 2), o.image.sobel_edges(image(o, x))),
        *(o.image.reconstruct_patches(x[:, None], 2), o.image.reconstruct_patches(image(o, x), (3, 1), None, 1)),
        o.image.reconstruct_patches(image(o, x), (1, 3), (4, 10), (1, 2), "same", reduction="sum"),
        o.image.ssim(o.sigmoid(image(o, x)), o.sigmoid(image(o, x * 2)), filter_size=3),
        o.image.perspective_transform(image(o, x), CORNERS, CORNERS + random(2, 4, 2) / 3, fill_value=0.5),
        *(
            o.image.scale_and_translate(
                image(o, x), (2, 6, 3, 3), np.float32([1.3, 0.5]), np.float32([0.7, -0.2]), (1, 2), kind
            )
            for kind in ("linear", "cubic", "lanczos3")
        ),
    ],
    "of_sizes": lambda o, x: [
        *(f((o.shape(x)[0], 2)) for f in (o.zeros, o.ones)),
        *(f(o.shape(x)[0], 3, 1) for f in (o.eye, o.tri)),
        *(o.arange(o.shape(x)[0]), o.nonzero(x[0] > 0)[1]),
    ],
    "control_flow": lambda o, x: [
        *(o.cond(o.sum(x) > 0, lambda: x, lambda: -x), o.fori_loop(0, 3, lambda i, y: y * y + i, x / 3)),
        *(o.map(o.sin, x[0]), o.vectorized_map(o.cos, x[0]), o.scan(lambda s, y: (s + y, s * y), x[0, 0], x[0])),
        o.switch(whole(o, x[0, 0, 0]) % 2, [o.sin, o.cos], x),
        *(
            o.associative_scan(o.add, x, axis=1),
            o.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (x, x * x), True, 2),
        ),
        o.while_loop(lambda i, y: o.max(y) < 30, lambda i, y: (i + 1, y * 1.5 + x), (0, x * x)),
        *(o.while_loop(lambda y: True, o.sin, x, 3), o.unique(whole(o, x))),
    ],
}
# These give no tensor that depends on a model's input, or they call other operations.
NO_STEP = """
    bartlett blackman convert_to_numpy custom_gradient dtype empty hamming hanning identity is_tensor kaiser ndim size
    vectorize
"""
TESTED_ELSEWHERE = "grad jvp"


@pytest.mark.parametrize("group", GROUPS)
def test_operations_in_traced_code(keras, group):
    model, x = traced(keras, lambda x: flat(GROUPS[group](keras.ops, x))), random(2, 3, 4)
    predicted(keras, model, x)
    assert_converts(keras, model, model, x)


@pytest.mark.parametrize("group", [group for group in GROUPS if group not in ("of_sizes", "control_flow")])
def test_operations_in_a_file(keras, group, tmp_path):
    given = keras.Input(batch_shape=(2, 3, 4))
    model = keras.Model(given, flat(GROUPS[group](keras.ops, given)))
    model.save(tmp_path / "m.keras")
    assert_converts(keras, model, tmp_path / "m.keras", random(2, 3, 4))


@pytest.mark.parametrize(("shape", "rank"), [((40, 33), 33), ((9, 20), 4), ((5, 5), 0)])
@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_decompositions_give_back_their_matrix(keras, shape, rank, scale):
    """Their vectors are not unique, so they are judged by what defines them."""
    x, given = random(2, shape[0], rank) @ random(2, rank, shape[1], seed=1), keras.Input(shape)
    least = min(shape)
    symmetric = x[:, :least, :least] + x[:, :least, :least].swapaxes(1, 2)
    part = given[:, :least, :least]
    model = keras.Model(given, [*keras.ops.svd(given), *keras.ops.eigh(part + keras.ops.swapaxes(part, 1, 2))])
    u, s, vh, values, vectors = run(model, x * np.float32(scale))
    s, values = s / scale, values / scale
    assert_matches([s, values], [np.linalg.svd(x, compute_uv=False), np.linalg.eigvalsh(symmetric)])
    assert_matches(
        [u[..., :least] * s[:, None] @ vh[:, :least], vectors * values[:, None] @ vectors.mT], [x, symmetric]
    )
    for basis in u, vh, vectors:
        assert_matches([basis @ basis.mT], [np.float32([np.eye(basis.shape[1])] * 2)])


def test_what_keras_cannot_compute_with_pytorch(keras):
    given, x = keras.Input((3, 4)), random(2, 3, 4)
    keys = [np.s_[..., ::-1], np.s_[:, 2:0:-1, None, ::2], np.s_[::-1, 1, -2::-2]]
    o = keras.ops
    model = keras.Model(given, [*(given[key] for key in keys), o.imag(given), o.view_as_real(given)])
    for actual in (run(model, x), run_torch(to_torch(model, "keras"), x)):
        assert_matches(actual, [*(x[key] for key in keys), x.imag, np.stack([x, x.imag], -1)])


def test_every_function_is_tested(keras):
    modules = (keras.ops, keras.ops.image)
    names = {name for module in modules for name, value in vars(module).items() if inspect.isfunction(value)}
    with open(__file__) as file:
        used = set(re.findall(r"\bo\.(?:image\.)?(\w+)", file.read()))
    listed = (
        OF_ONE,
        OF_A_FRACTION,
        OF_SPECIAL_VALUES,
        OF_TWO,
        OF_INTEGERS,
        OF_A_LIST,
        REDUCTIONS,
        SKIPPING_NAN,
        NO_STEP,
        TESTED_ELSEWHERE,
    )
    assert names - used - set(" ".join(listed).split()) == set()


def test_a_complex_tensor_is_refused_where_it_cannot_go(keras):
    o, x = keras.ops, keras.Input((3, 3))
    with refusal("output", "is complex", "view_as_real"):
        camshaft.build(keras.Model(x, o.eig(x)))
    with refusal("Tanh", "complex tensors"):
        camshaft.build(keras.Model(x, o.real(o.tanh(o.polar(x, x)))))
    with refusal("Flatten", "complex tensor"):
        camshaft.build(keras.Model(x, o.real(keras.layers.Flatten()(o.polar(x, x)))))


def test_complex_constants_in_traced_code(keras):
    o, phases = keras.ops, np.exp(1j * random(4)).astype(np.complex64)
    model = traced(keras, lambda x: o.view_as_real(o.multiply(o.exp(o.multiply(x, 2j)), phases)))
    predicted(keras, model, random(2, 4))
    assert_converts(keras, model, model, random(2, 4))


@pytest.mark.parametrize("size", [1, 2, 6, 24])
def test_eigenvectors_of_any_matrix(keras, size):
    """Their order is not defined, so they are judged by what defines them."""
    o, given, x = keras.ops, keras.Input((size, size)), random(size, size)
    identity, cycle = np.eye(size), np.roll(np.eye(size), 1, 0)
    defective = identity + np.eye(size, k=-1)
    x = np.float32([x, x + x.T, x - x.T, x * 1e25, x * 1e-25, np.outer(x[0], x[0]), 0 * x, identity, cycle, defective])
    model = keras.Model(given, [o.view_as_real(part) for part in o.eig(given)])
    values, vectors = (part @ [1, 1j] for part in run(model, x))
    bound = 2e-5 * np.linalg.norm(x.astype(float), 2, (1, 2))[:, None]
    assert (np.abs(x @ vectors - vectors * values[:, None]).max(1) <= bound).all()
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    gaps = np.abs(values[:, None] - np.linalg.eigvals(x.astype(float))[..., None])
    assert (np.maximum(gaps.min(1), gaps.min(2)) <= 5 * bound)[:-1].all()
    assert np.linalg.cond(vectors[:-1]).max() < 1e3
    assert np.isnan(run(model, x * np.float32(np.nan))[0]).all()


@pytest.mark.parametrize("seed", [None, 3])
def test_an_elastic_transform_moves_pixels_as_far_and_as_smoothly_as_in_keras(keras, seed):
    o, given = keras.ops, keras.Input((40, 40, 2), name="x")
    model = keras.Model(given, o.image.elastic_transform(given, 1.5, 1.5, seed=seed))
    places = np.float32([np.indices((40, 40)).transpose(1, 2, 0)] * 64)
    engine = camshaft.build(model, tune=False)
    first, second = (next(iter(engine.run({"x": places}).values())) for _ in range(2))
    assert np.array_equal(first, second) == (seed is not None)

    def statistics(y):
        moves = (y - places)[:, 6:-6, 6:-6]
        return moves.std(), np.diff(moves, axis=1).std(), np.diff(moves, axis=3).std(), np.diff(moves, axis=0).std()

    for y in first, *run_torch(to_torch(model, "keras"), places):
        np.testing.assert_allclose(statistics(y), statistics(predicted(keras, model, places)[0]), rtol=0.08)
