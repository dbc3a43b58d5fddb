"""Indexing and slice assignment, judged by NumPy: one function runs on arrays and on a graph."""

import operator
import os

import numpy as np
import pytest

import camshaft
from support import random, refusal

# Raise $CAMSHAFT_TEST_SEEDS for a longer search.
SEEDS = range(int(os.environ.get("CAMSHAFT_TEST_SEEDS", 150)))


def engine_for(function, arrays, dynamic=False):
    """With `dynamic`, every size is known only at run time."""
    graph = camshaft.Graph()
    values = [
        graph.input(f"in{i}", a.dtype, [f"n{i}_{axis}" for axis in range(a.ndim)] if dynamic else a.shape)
        for i, a in enumerate(arrays)
    ]
    graph.output("y", function(*values))
    return camshaft.build(graph, tune=False)


def run(engine, arrays):
    return engine.run({f"in{i}": array for i, array in enumerate(arrays)})["y"]


def check(function, *arrays, dynamic=False, engine=None):
    before = [array.copy() for array in arrays]
    expected = np.asarray(function(*(array.copy() for array in arrays)))
    np.testing.assert_array_equal(run(engine or engine_for(function, arrays, dynamic), arrays), expected, strict=True)
    for array, original in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(array, original)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def statement(text, names="x"):
    """A function that runs `text` and returns x."""
    scope = {"np": np}
    exec(f"def f({names}):\n {text}\n return x", scope)
    return scope["f"]


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    "text",
    [
        "x[:, 1:3, ::2] = 5.0",
        "x[-1, ..., -100:100:3] = 1",
        "x[::-1, None, 3:0:-2] = np.float32([1, 2, 3, 4, 5])",
        "x[1, 2, 3] = -1",
        "x[...] = x[0, 0]",
        "x[2:1] = 9",
        "x[0] = np.ones((1, 1, 4, 1))",
        "x[1:] = x[:-1]",
        "x[:-1] = x[1:]",
        "x[:, :, ::-1] = x",
        "x[:, 1:] += x[:, :-1]",
        "x[0] -= 1; x[1] *= x[2]; x[2] /= 4; x[:, 0] **= 2; x[:, 1] //= 3; x[:, 2] %= 7",
        "x[1, 1, 1] += 3",
        "x += x[::-1]",
        "x[x > 20] = 0.0",
        "x[(x > 5) & ~(x >= 50)] *= -1",
        "x[x < 0] = 1",
        "x[x[:, :, 0] > 20] = np.float32([1, 2, 3, 4, 5])",
        "x[1:, x[0, :, 0] > 4, ::2] = -2",
        "x[x > 56] = np.float32([7, 8, 9])",
        "x = x[x % 7 == 0]",
        "x[[2, 0], :, [1, -1]] = np.float32([[1], [2]])",
        "x[[0, 0, 1]] += 1",
        "x[[]] = 1",
        "x[True] = 3",
        "x[False] = 3",
        "x[0][1:3][:, 2] = -1",
        "row = x[1]; row += 1; x[1, 0] = 0; x = row",
        "first = x[0, 0, 0]; x[0] = 5; first += 1; x = x + first",
        "old = x[0].copy(); x[0] = x[1]; x[1] = old",
        "picked = x[[0]]; picked[...] = 0",
        "same = x; same += 1",
        "x.T[1:3, 0] = -1",
        "x.reshape(-1)[::7] = -1",
        "x.transpose(1, 0, 2).reshape(-1)[::7] = -1",
    ],
)
def test_statements(text, dynamic):
    check(statement(text), counting(3, 4, 5), dynamic=dynamic)


def test_an_in_place_update_of_a_slice_is_kept():
    function = statement("x = 2 * x[..., :2]; x[:, 2:4] *= 3")
    arrays = [np.ones((1, 4, 5), np.float32)]
    assert run(engine_for(function, arrays), arrays).tolist() == [[[2, 2], [2, 2], [6, 6], [6, 6]]]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("int32", 2.7), ("int32", -2.7), ("int64", 2**62 + 1), ("uint64", 2**64 - 1), ("bool", 2), ("float16", 0.1)],
)
def test_an_assigned_number_takes_the_array_s_type(dtype, value):
    check(statement(f"x[::2] = {value}; x[x == 0] = {value}"), np.zeros(3, dtype))


def test_the_old_value_stays_for_those_who_read_it():
    graph = camshaft.Graph()
    x = graph.input("x", "float32", (4,)) + 1
    graph.output("before", x)
    twice = x * 2
    x[1:3] = 0
    graph.output("after", x + twice)
    outputs = camshaft.build(graph).run({"x": counting(4)})
    assert {name: y.tolist() for name, y in outputs.items()} == {"before": [1, 2, 3, 4], "after": [3, 4, 6, 12]}


@pytest.mark.parametrize("text", ["x = x[i:j:k]", "x[i:j:k] = -1", "x[i:j:k] += x[i:j:k]", "x[i::k] = 0; x[:j] *= 2"])
def test_bounds_known_only_at_run_time(text):
    function, rng = statement(text, "x, i, j, k"), np.random.default_rng(0)
    engine = engine_for(function, [counting(1), *np.int64([0, 0, 1])], dynamic=True)
    for _ in range(200):
        check(function, counting(rng.integers(8)), *rng.integers(-9, 10, 2), rng.choice([-3, -1, 1, 2]), engine=engine)
    check(function, counting(5), *np.int64([-(2**63), 2**63 - 1, 1]), engine=engine)


@pytest.mark.parametrize("text", ["x[:, i] = new", "x[:, i][:] = new"])
def test_a_position_known_only_at_run_time(text):
    function = statement(text, "x, i, new")
    engine = engine_for(function, [counting(2, 4), np.int32(0), counting(2)])
    for i in range(-4, 4):
        check(function, counting(2, 4), np.int32(i), -counting(2), engine=engine)
    with refusal("index 4", "axis 1"):
        run(engine, [counting(2, 4), np.int32(4), counting(2)])


def test_a_bound_from_a_dynamic_size_needs_no_read_back():
    engine = engine_for(statement("x[x.size(0) // 2 :] = 0"), [counting(1)], dynamic=True)
    assert engine.capturable
    assert run(engine, [counting(5)]).tolist() == [0, 1, 0, 0, 0]


def test_a_masked_scalar_is_one_elementwise_layer():
    engine = engine_for(statement("x[x > 1] = 0"), [counting(2, 2)], dynamic=True)
    assert (engine.capturable, len(engine.layers())) == (True, 1)


@pytest.mark.parametrize("dynamic", [False, True], ids=["when added", "when run"])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x[3] = 0", ["index 3", "axis 0"]),
        ("x = x[:, -5]", ["index -5", "axis 1"]),
        ("x = x[[0, 3]]", ["3"]),
        ("x[0, 0, 0] = 0", ["3 axes", "2"]),
        ("x[..., ...] = 0", ["ellipsis"]),
        ("x[::0] = 0", ["step", "zero"]),
        ("x[:, :3] = np.ones(2)", ["2", "3"]),
        ("x[0] = np.ones((2, 4))", ["2"]),
        ("x[np.ones(2, bool)] = 0", ["mask", "2", "3"]),
        ("x[1.5] = 0", ["float64"]),
        ("x[:1.5] = 0", ["bound", "1.5"]),
        ("x[: x[0, 0]] = 0", ["bound", "float32"]),
        ("x[0] = 'five'", ["five"]),
        ("x = x.astype('uint8'); x[0] = 300", ["300", "uint8"]),
        ("x = x.astype('int32'); x[0] += 0.5", ["float64", "int32"]),
        ("x[x > 1 and x < 5] = 0", ["&"]),
    ],
)
def test_what_numpy_refuses_is_refused(text, words, dynamic):
    arrays = [counting(3, 4)]
    with pytest.raises((IndexError, ValueError, TypeError, OverflowError)):
        statement(text)(counting(3, 4))
    with refusal(*words):
        run(engine_for(statement(text), arrays, dynamic), arrays)


def random_key(rng, shape):
    """Any mixture that NumPy might take. Picks are of one length, so that they broadcast together."""
    length, key, axis = rng.integers(1, 3), [], 0

    def bound(size):
        return None if rng.random() < 0.35 else int(rng.integers(-size - 2, size + 3))

    while axis < len(shape) and rng.random() < 0.9:
        size = shape[axis]
        kind = rng.choice(["slice", "int", "new", "rest", "picks", "mask"], p=[0.42, 0.16, 0.1, 0.1, 0.13, 0.09])
        if kind == "new":
            key.append(None)
        elif kind == "rest" and not any(item is ... for item in key):
            key.append(...)
            axis += rng.integers(len(shape) - axis + 1)
        elif kind == "mask":
            key.append(rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.6)
            axis += key[-1].ndim
        elif kind in ("int", "picks") and size:
            key.append(rng.integers(-size, size, None if kind == "int" else [(length,), (2, 1)][rng.integers(2)]))
            axis += 1
        else:
            key.append(slice(bound(size), bound(size), rng.choice([None, None, 1, 2, 3, -1, -2])))
            axis += 1
    return tuple(key)


def valid_key(rng, x):
    while True:
        try:
            key = random_key(rng, x.shape)
            return key, x[key].shape
        except IndexError:
            continue


@pytest.mark.parametrize("seed", SEEDS)
def test_random_indexing_and_assignment(seed):
    rng = np.random.default_rng(seed)
    x = random(*rng.choice(7, rng.integers(1, 5), p=[0.03, 0.12, 0.17, 0.17, 0.17, 0.17, 0.17]), seed=seed)
    key, shape = valid_key(rng, x)
    update = random(*(1 if rng.random() < 0.3 else n for n in shape[rng.integers(len(shape) + 1) :]), seed=seed + 1)
    combine = rng.choice([None, None, operator.iadd, operator.isub, operator.imul])
    # Another part of x, of the same shape if one turns up, so that source and target may overlap.
    source = next((k for k, found in (valid_key(rng, x) for _ in range(50)) if found == shape), key)
    # Arrays in the key are constants for even seeds, and inputs for odd ones.
    fed = [i for i, item in enumerate(key) if isinstance(item, np.ndarray | np.integer) and seed % 2]
    intermediate, overlap = rng.random(2) < (0.5, 0.3)

    def with_inputs(items):
        return tuple(items[fed.index(i)] if i in fed else item for i, item in enumerate(key))

    def assign(x, update, *items):
        x, where = (-x if intermediate else x), with_inputs(items)
        new = x[source].copy() if overlap else update
        x[where] = combine(x[where], new) if combine else new
        return x

    dynamic = seed % 3 == 0
    check(lambda x, *items: x[with_inputs(items)], x, *(key[i] for i in fed), dynamic=dynamic)
    check(assign, x, update, *(key[i] for i in fed), dynamic=dynamic)
