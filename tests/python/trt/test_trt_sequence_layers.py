"""The RNN, attention, rotary and KV-cache layers of the TensorRT interface, against PyTorch and NumPy."""

import ml_dtypes
import numpy as np
import pytest

from camshaft import trt
from support import random
from support.judges import one_node
from support.trt import Job, Memory, edit, fed, run

Gate, Causal = trt.RNNGateType, trt.CausalMaskKind
# In PyTorch's order.
GATES = {
    "LSTM": [Gate.INPUT, Gate.FORGET, Gate.CELL, Gate.OUTPUT],
    "GRU": [Gate.RESET, Gate.UPDATE, Gate.HIDDEN],
    "RELU": [Gate.INPUT],
    "TANH": [Gate.INPUT],
}


def copy_weights(layer, module, kind, suffixes):
    for index, suffix in enumerate(suffixes):
        for is_w, part in (True, "ih"), (False, "hh"):
            for name, store in ("weight", layer.set_weights_for_gate), ("bias", layer.set_bias_for_gate):
                pieces = np.split(getattr(module, f"{name}_{part}_{suffix}").detach().numpy(), len(GATES[kind]))
                for gate, piece in zip(GATES[kind], pieces, strict=True):
                    store(index, gate, is_w, piece)


@pytest.mark.parametrize("kind", GATES)
def test_a_stack_of_bidirectional_layers_with_states_and_lengths(kind):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    settings = {"batch_first": True, "bidirectional": True} | (
        {"nonlinearity": kind.lower()} if len(GATES[kind]) == 1 else {}
    )
    module = getattr(torch.nn, kind, torch.nn.RNN)(3, 4, 2, **settings)
    x, lengths, states = (
        random(2, 5, 3),
        trt.int32([5, 3]),
        [random(2, 4, 4, seed=i) for i in range(1 + (kind == "LSTM"))],
    )
    job = Job()
    layer = job.network.add_rnn_v2(job.input(x), 2, 4, 5, getattr(trt.RNNOperation, kind))
    edit(layer, direction=trt.RNNDirection.BIDIRECTION, seq_lengths=job.input(lengths))
    edit(layer, **dict(zip(("hidden_state", "cell_state"), map(job.input, states), strict=False)))
    copy_weights(layer, module, kind, ["l0", "l0_reverse", "l1", "l1_reverse"])

    initial = tuple(torch.tensor(state).transpose(0, 1) for state in states)
    packed = torch.nn.utils.rnn.pack_padded_sequence(torch.tensor(x), lengths.tolist(), batch_first=True)
    y, final = module(packed, initial if kind == "LSTM" else initial[0])
    wanted = [torch.nn.utils.rnn.pad_packed_sequence(y, batch_first=True)[0]]
    wanted += [state.transpose(0, 1) for state in (final if kind == "LSTM" else [final])]
    for actual, expected in zip(run(job.engine(layer), x, lengths, *states), wanted, strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)


def test_an_rnn_may_skip_its_input_matrix_under_an_implicit_batch():
    job, x = Job(), random(2, 3, 4)
    job.builder.max_batch_size = 2
    layer = edit(
        job.network.add_rnn_v2(job.input(x[0]), 1, 4, 3, trt.RNNOperation.TANH), input_mode=trt.RNNInputMode.SKIP
    )
    assert job.plan(layer) is None
    job.log.has_error("gate INPUT of layer 0")
    layer.set_weights_for_gate(0, Gate.INPUT, False, np.zeros((4, 4), np.float32))
    engine = job.engine()
    buffers = [Memory(engine, x) for _ in range(3)]
    assert engine.create_execution_context().execute(2, [buffer.address for buffer in buffers])
    np.testing.assert_allclose(buffers[1].read(x.shape), np.tanh(x), atol=1e-6)


@pytest.mark.parametrize(
    ("causal", "length", "diagonal"),
    [
        (Causal.NONE, 5, 5),
        (Causal.NONE, 4, 5),
        (Causal.UPPER_LEFT, 5, 0),
        (Causal.UPPER_LEFT, 2, 0),
        (Causal.LOWER_RIGHT, 5, 2),
        (Causal.LOWER_RIGHT, 4, 1),
    ],
)
def test_attention(causal, length, diagonal):
    torch = pytest.importorskip("torch")
    q, k, v, bias = random(1, 4, 3, 8), random(1, 2, 5, 8, seed=1), random(1, 2, 5, 8, seed=2), random(1, 1, 3, 5)
    job = Job()
    attention = job.network.add_attention_v2(*map(job.input, (q, k, v)), trt.AttentionNormalizationOp.SOFTMAX, causal)
    edit(
        attention, mask=job.constant(bias), key_value_lengths=job.constant(trt.int32([length])) if length < 5 else None
    )
    mask = np.where(np.tri(3, 5, diagonal, bool) & (np.arange(5) < length), bias, -np.inf)
    wanted = torch.nn.functional.scaled_dot_product_attention(
        *map(torch.tensor, (q, k, v, mask)), scale=1, enable_gqa=True
    )
    np.testing.assert_allclose(run(job.engine(attention), q, k, v)[0], wanted, atol=1e-5)


def offsets_of(lengths):
    return np.int32(np.cumsum([0, *lengths]))


def packed(x, lengths):
    return x.transpose(0, 2, 1, 3)[np.arange(x.shape[2]) < np.c_[lengths]]


def attended(q, k, v, causal, weights_of):
    """One sequence, as [heads, tokens, size]."""
    queries, keys = q.shape[1], k.shape[1]
    is_seen = np.tri(queries, keys, {Causal.NONE: keys, Causal.UPPER_LEFT: 0}.get(causal, keys - queries), bool)
    return np.where(is_seen, weights_of(q @ k.repeat(2, 0).swapaxes(1, 2), is_seen), 0) @ v.repeat(2, 0)


def softmax(scores, is_seen):
    powers = np.exp(scores) * is_seen
    return powers / powers.sum(-1, keepdims=True)


WEIGHTS = {
    "softmax": softmax,
    "none": lambda scores, _: scores,
    "int8": lambda *given: np.round(softmax(*given) * 64) / 64,
    "fp8": lambda *given: np.float32((softmax(*given) * 64).astype(ml_dtypes.float8_e4m3fn)) / 64,
}


@pytest.mark.parametrize(
    ("packs_queries", "packs_keys", "causal", "weights"),
    [
        *(
            (True, packs_keys, causal, "softmax")
            for packs_keys in (False, True)
            for causal in Causal.__members__.values()
        ),
        (False, True, Causal.LOWER_RIGHT, "softmax"),
        (False, False, Causal.UPPER_LEFT, "none"),
        (False, False, Causal.NONE, "int8"),
        (True, True, Causal.LOWER_RIGHT, "fp8"),
    ],
)
def test_attention_within_sequences_of_unequal_lengths(packs_queries, packs_keys, causal, weights):
    q, (k, v) = random(3, 4, 3, 8) / 2, random(2, 3, 2, 6, 8, seed=1)
    queries, keys = [1, 3, 2] if packs_queries else [3] * 3, [5, 3, 4]
    wanted = [
        attended(q[i, :, : queries[i]], k[i, :, :n], v[i, :, :n], causal, WEIGHTS[weights]) for i, n in enumerate(keys)
    ]
    k[0, :, 5:] = v[0, :, 5:] = np.nan
    arrays = [packed(q, queries) if packs_queries else q, *(packed(x, keys) if packs_keys else x for x in (k, v))]
    arrays += [offsets_of(keys) if packs_keys else np.int32(keys), *[offsets_of(queries)] * packs_queries]
    job, form = Job(), trt.AttentionIOForm
    inputs = [job.input(x) for x in arrays]
    layer = job.network.add_attention_v2(*inputs[:3], trt.AttentionNormalizationOp(weights != "none"), causal)
    edit(layer, key_value_form=form(packs_keys), key_value_lengths=inputs[3])
    if packs_queries:
        edit(layer, query_form=form.PACKED_NHD, query_lengths=inputs[4])
    if weights in ("int8", "fp8"):
        scale = job.constant(trt.float32([1 / 64]))
        edit(layer, normalization_quantize_scale=scale, normalization_quantize_to_type=getattr(trt, weights))
    (y,) = run(job.engine(layer), *arrays)
    np.testing.assert_allclose(y, np.concatenate(wanted, 1).swapaxes(0, 1) if packs_queries else wanted, atol=1e-5)


def test_a_packed_attention_needs_its_lengths():
    job = Job()
    x = job.input(random(3, 2, 8))
    attention = job.network.add_attention(x, x, x, trt.AttentionNormalizationOp.SOFTMAX, False)
    assert job.plan(edit(attention, query_form=trt.AttentionIOForm.PACKED_NHD)) is None
    job.log.has_error("cumulative lengths")


def test_a_packed_update_of_a_cache():
    job, cache, update, lengths = Job(), random(3, 2, 5, 4), random(3, 2, 2, 4, seed=1), [2, 0, 1]
    arrays = [cache, packed(update, lengths), trt.int32([3, 5, 1]), offsets_of(lengths)]
    *inputs, offsets = map(job.input, arrays)
    layer = job.network.add_kv_cache_update(*inputs, trt.KVCacheMode.LINEAR)
    (y,) = run(job.engine(edit(layer, update_form=trt.AttentionIOForm.PACKED_NHD, update_lengths=offsets)), *arrays)
    cache[0, :, 3:], cache[2, :, 1] = update[0], update[2, :, 0]
    np.testing.assert_array_equal(y, cache)


def test_rotary_embedding():
    job, x, angles, positions = Job(), random(1, 2, 3, 4), random(6, 2), trt.int64([[5, 0, 2]])
    tables = job.constant(np.cos(angles)), job.constant(np.sin(angles))
    layer = fed(job.network.add_rotary_embedding(job.input(x), *tables, True, 0), in3=job.input(positions))
    wanted = x.view(np.complex64) * np.exp(1j * angles[positions[0]])
    np.testing.assert_allclose(run(job.engine(layer), x, positions)[0], wanted.view(np.float32), atol=1e-6)


def test_a_cache_is_updated_at_the_address_of_its_input():
    job, cache, update, positions = Job(), random(2, 1, 4, 3), random(2, 1, 2, 3, seed=1), trt.int32([0, 2])
    engine = job.engine(
        job.network.add_kv_cache_update(*map(job.input, (cache, update, positions)), trt.KVCacheMode.LINEAR)
    )
    assert engine.get_aliased_input_tensor(engine[3]) == "x0"
    buffers = [Memory(engine, array) for array in (cache, update, positions)]
    assert engine.create_execution_context().execute_v2([buffer.address for buffer in (*buffers, buffers[0])])
    cache[0, :, :2], cache[1, :, 2:] = update
    np.testing.assert_array_equal(buffers[0].read(cache.shape), cache)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_decoders_steps_fill_its_caches(dtype):
    job = Job(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    caches, (q, k, v) = np.zeros((2, 2, 2, 32, 16), dtype), random(3, 2, 2, 3, 16).astype(dtype) / 2
    steps = [job.input(x, (-1, 2, -1, 16)) for x in (q, k, v)]
    stores, starts, lengths = (
        [job.input(x, (-1, 2, 32, 16)) for x in caches],
        *(job.input(trt.int32([0]), (-1,)) for _ in "ab"),
    )
    profile = job.builder.create_optimization_profile()
    for x in *steps, *stores, starts, lengths:
        profile.set_shape(x.name, *([n if size < 0 else size for size in x.shape] for n in (1, 2, 4)))
    job.config.add_optimization_profile(profile)
    job.config.set_flag(trt.BuilderFlag.REFIT)
    updates = [
        job.network.add_kv_cache_update(*pair, starts, trt.KVCacheMode.LINEAR)
        for pair in zip(stores, steps[1:], strict=True)
    ]
    held = [layer.get_output(0) for layer in updates]
    attention = job.network.add_attention_v2(steps[0], *held, trt.AttentionNormalizationOp.SOFTMAX, Causal.LOWER_RIGHT)
    engine = job.engine(*updates, edit(attention, key_value_lengths=lengths))
    assert engine.get_tensor_profile_shape("x3", 0)[2] == (4, 2, 32, 16)
    assert trt.Refitter(engine, job.log).refit_cuda_engine()

    context, kept, y = engine.create_execution_context(), [Memory(engine, x) for x in caches], Memory(engine, q)
    for start, stop in (0, 2), (2, 3):
        given = [
            *(x[:, :, start:stop].copy() for x in (q, k, v)),
            *caches,
            trt.int32([start] * 2),
            trt.int32([stop] * 2),
        ]
        buffers = [Memory(engine, x) for x in given]
        buffers[3:5] = kept
        for name, x in zip(engine, given, strict=False):
            assert context.set_input_shape(name, x.shape)
        assert context.get_tensor_shape(engine[7]) == caches[0].shape
        assert context.execute_v2([buffer.address for buffer in (*buffers, *kept, y)]), job.log.errors
    scores = np.float32(q[:, :, 2:]) @ k.swapaxes(2, 3)
    np.testing.assert_allclose(
        y.read((2, 2, 1, 16)), softmax(scores, True) @ v, atol=1e-5 if dtype == np.float32 else 2e-3
    )
    np.testing.assert_array_equal(kept[1].read(caches[1].shape)[:, :, :3], v)
    assert context.get_max_output_size(engine[7]) >= caches[0].nbytes


def test_a_parsed_cache_is_updated_in_place():
    job, cache, update = Job(), random(1, 2, 4096, 8), random(1, 2, 1, 8, seed=1)
    assert job.parse(one_node("TensorScatter", [cache, update, np.int64([7])], opset=24)[0]), job.log.errors
    engine = job.engine()
    assert engine.get_aliased_input_tensor("out0") == "in0"
    buffers, context = [Memory(engine, x) for x in (cache, update, np.int64([7]))], engine.create_execution_context()
    assert context.execute_v2([buffer.address for buffer in (*buffers, buffers[0])])
    assert engine.device_memory_size_v2 < cache.nbytes
    cache[:, :, 7:8] = update
    np.testing.assert_array_equal(buffers[0].read(cache.shape), cache)
