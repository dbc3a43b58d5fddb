"""State in the core. It is judged by NumPy, or by the same model built without state."""

import numpy as np
import pytest

import camshaft

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, "float32")


W, U = normal(4, 4), normal(4, 4)


def recurrent():
    g = camshaft.Graph()
    h, x = g.input("h", "float32", ["n", 4]), g.input("x", "float32", ["batch", 4])
    h = g.tanh(h @ W + x @ U)
    g.output("h_out", h)
    g.output("y", h * 2)
    return g


def test_an_output_feeds_an_input(tmp_path):
    built = camshaft.build(recurrent(), state={"h": "h_out"})
    built.save(tmp_path / "state.plan")
    for engine in (built, camshaft.load(tmp_path / "state.plan")):
        assert [each.name for each in engine.inputs + engine.outputs] == ["x", "y"]
        assert engine.state_tensors == (camshaft.StateInfo("h", "float32", ("batch", 4), "h_out", None),)
        states, expected = [engine.state(), engine.state()], [np.zeros((3, 4)), np.zeros((1, 4))]
        for step in range(6):
            x = normal(len(expected[step % 2]), 4)
            expected[step % 2] = np.tanh(expected[step % 2] @ W + x @ U)
            (y,) = engine.run({"x": x}, state=states[step % 2]).values()
            np.testing.assert_allclose(y, 2 * expected[step % 2], atol=1e-5)
        np.testing.assert_allclose(states[0]["h"], expected[0], atol=1e-5)


def test_sizes_hold_until_a_reset():
    engine = camshaft.build(recurrent(), state={"h": "h_out"})
    state, context, x = engine.state(), engine.context(), normal(2, 4)
    first = context.run({"x": x}, state=state)["y"]
    with pytest.raises(camshaft.Error, match='"batch" is 5 in this run, but 2 in the state'):
        context.run({"x": normal(5, 4)}, state=state)
    np.testing.assert_array_equal(state["h"] * 2, first)
    for batch in (x, normal(5, 4), x):
        state.reset()
        np.testing.assert_allclose(context.run({"x": batch}, state=state)["y"], 2 * np.tanh(batch @ U), atol=1e-5)


def test_a_state_can_be_set():
    engine = camshaft.build(recurrent(), state={"h": "h_out"})
    state, x = engine.state(), normal(2, 4)
    for h in (normal(2, 4), normal(2, 4)):
        state["h"] = h
        np.testing.assert_allclose(engine.run({"x": x}, state=state)["y"], 2 * np.tanh(h @ W + x @ U), atol=1e-5)
    with pytest.raises(camshaft.Error, match="must have shape"):
        state["h"] = normal(2, 5)


def test_a_stream_of_audio_equals_the_whole():
    g, taps = camshaft.Graph(), normal(2, 2, 3)
    joined = g.concat([g.input("tail", "float32", [1, 2, 2]), g.input("chunk", "float32", [1, 2, "time"])], 2)
    g.output("y", g.conv(joined, taps))
    g.output("next_tail", joined[..., -2:])
    engine, audio = camshaft.build(g, state={"tail": "next_tail"}), normal(1, 2, 20)
    state = engine.state()
    parts = [engine.run({"chunk": chunk}, state=state)["y"] for chunk in np.split(audio, [1, 8, 11], 2)]
    whole = camshaft.build(g).run({"tail": np.zeros((1, 2, 2), "float32"), "chunk": audio})["y"]
    np.testing.assert_allclose(np.concatenate(parts, 2), whole, atol=1e-5)


def test_a_failed_run_leaves_the_state_as_it_was():
    g = camshaft.Graph()
    g.output("next", g.input("total", "float32", [4]) + g.constant(W)[g.input("row", "int64", [])])
    engine = camshaft.build(g, state={"total": "next"})
    state = engine.state()
    assert engine.run({"row": np.array(1)}, state=state) == {}
    with pytest.raises(camshaft.Error, match="index"):
        engine.run({"row": np.array(9)}, state=state)
    np.testing.assert_array_equal(state["total"], W[1])


def indexed_cache():
    g = camshaft.Graph()
    cache, new = g.input("cache", "float32", [2, 1, 6, 4]), g.input("new", "float32", [2, 1, "tokens", 4])
    cache = g.op("TensorScatter", cache, new, g.input("at", "int64", [2]))
    g.output("written", cache)
    g.output("y", cache.sum(2))
    return g


def test_a_cache_is_written_in_place_or_not_at_all():
    engine, expected = camshaft.build(indexed_cache(), state="auto"), np.zeros((2, 1, 6, 4), "float32")
    (write,) = (layer for layer in engine.layers() if "cache" in [output.name for output in layer.outputs])
    assert "scatter" in write.kind
    state = engine.state()
    for at in ([0, 1], [2, 4]):
        new = normal(2, 1, 2, 4)
        for row in range(2):
            expected[row, :, at[row] : at[row] + 2] = new[row]
        np.testing.assert_allclose(
            engine.run({"new": new, "at": np.array(at)}, state=state)["y"], expected.sum(2), atol=1e-5
        )
    with pytest.raises(camshaft.Error, match="index 6"):
        engine.run({"new": normal(2, 1, 2, 4), "at": np.array([4, 5])}, state=state)
    np.testing.assert_array_equal(state["cache"], expected)


def test_what_reads_the_old_contents_gets_them():
    g = camshaft.Graph()
    ring, slot = g.input("ring", "float32", [3]), g.input("slot", "int64", [1])
    g.output("next", g.op("ScatterElements", ring, slot, g.input("x", "float32", [1])))
    g.output("delayed", ring[slot])
    engine = camshaft.build(g, state={"ring": "next"})
    state = engine.state()
    runs = ({"slot": np.array([i % 3]), "x": np.array([i + 1], "float32")} for i in range(7))
    assert [engine.run(inputs, state=state)["delayed"][0] for inputs in runs] == [0, 0, 0, 1, 2, 3, 4]


def iota(g, size):
    return g.op("Range", np.int64(0), size, np.int64(1))


def attention(g, new, past, keys, mask):
    causal = iota(g, keys.size(2)) <= iota(g, new.size(2))[:, None] + past.size(2)
    return g.attention(new, keys, keys, causal & (mask[:, None, None] > 0))


def written_out(g, new, past, keys, mask):
    table = g.constant(np.tril(np.ones((12, 12), bool)))[past.size(2) : keys.size(2), : keys.size(2)]
    scores = g.where(table, new @ keys.transpose(0, 1, 3, 2), -1e4) + (mask[:, None, None] - 1) * np.float32(1e4)
    return (g.softmax(scores) ** 2).astype("float32") @ keys


def flattened_mask(g, new, past, keys, mask):
    rows = iota(g, mask.size(0))[:, None] * mask.size(1)
    return (mask.reshape(-1)[rows + iota(g, keys.size(2))].astype("float32")[:, None, :, None] * keys).sum(2)


def joined_and_assigned(g, new, past, keys, mask):
    turned = g.concat([new, past], 2) * iota(g, keys.size(2)).astype("float32")[:, None]
    turned[:, :, -1:] = 5
    return g.op("Pad", turned, np.array([0, 0, 1, 0, 0, 0, 2, 0]))[:, :, ::-1].mean(2) * mask.sum(1)[
        :, None, None
    ].astype("float32")


USES = {
    "attention": attention,
    "written out": written_out,
    "flattened mask": flattened_mask,
    "joined and assigned": joined_and_assigned,
    "positions": lambda g, new, past, keys, mask: g.op("CumSum", mask, np.int64(1))[:, past.size(2) :],
    "extremes": lambda g, new, past, keys, mask: (keys - 9).max(2) + (keys + 9).min(2) + keys[:, :, -1],
    "reshaped": lambda g, new, past, keys, mask: keys.reshape(keys.size(0), -1)[:, -3:],
}


def growing(use):
    g = camshaft.Graph()
    new, past = (
        g.input("new", "float32", ["batch", 2, "tokens", 4]),
        g.input("past", "float32", ["batch", 2, "before", 4]),
    )
    mask = g.input("attention_mask", "int64", ["batch", "total"])
    keys = g.concat([past, new], 2)
    g.output("y", use(g, new, past, keys, mask))
    g.output("present", keys)
    return g


@pytest.mark.parametrize("name", USES)
def test_a_growing_cache_becomes_a_fixed_buffer(name):
    plain, engine = (
        camshaft.build(growing(USES[name])),
        camshaft.build(growing(USES[name]), state="auto", max_length=12),
    )
    assert engine.state_tensors == (camshaft.StateInfo("past", "float32", ("batch", 2, 12, 4), "present", 2),)
    assert engine.capturable
    state, mask = engine.state(), np.ones((2, 12), "int64")
    mask[1, 1] = 0
    for sizes in ((3, 1, 1, 4, 2, 1), (12,)):
        state.reset()
        past = np.zeros((2, 2, 0, 4), "float32")
        for size in sizes:
            inputs = {"new": normal(2, 2, size, 4), "attention_mask": mask[:, : state.length + size]}
            expected, past = plain.run(inputs | {"past": past}).values()
            np.testing.assert_allclose(engine.run(inputs, state=state)["y"], expected, atol=1e-4)
            np.testing.assert_array_equal(state["past"], past)


def test_running_past_the_capacity_leaves_the_state_whole():
    shapes = {"attention_mask": [(1, 1), (1, 4), (1, 6)]}
    engine = camshaft.build(growing(attention), state="auto", shapes=shapes, precision="fp16")
    state, new = engine.state(), normal(1, 2, 4, 4)
    assert state["past"].dtype == np.float16
    engine.run({"new": new, "attention_mask": np.ones((1, 6), "int64")}, state=state)
    with pytest.raises(camshaft.Error, match="holds 4 positions, and 4 more would pass its capacity of 6"):
        engine.run({"new": new, "attention_mask": np.ones((1, 8), "int64")}, state=state)
    with pytest.raises(camshaft.Error, match="must have the 5 positions that this run reaches"):
        engine.run({"new": new[:, :, :1], "attention_mask": np.ones((1, 1), "int64")}, state=state)
    np.testing.assert_array_equal(state["past"], new.astype("float16"))
    state["past"] = new[:, :, :1]
    engine.run({"new": new, "attention_mask": np.ones((1, 5), "int64")}, state=state)
    assert state.length == 5


def test_samples_may_leave_the_state_out():
    samples = [{"new": normal(1, 2, 3, 4), "attention_mask": np.ones((1, 3), "int64")}]
    engine = camshaft.build(growing(attention), state="auto", max_length=8, precision="fp16", samples=samples)
    assert 0 < engine.accuracy["y"] < 0.01


def test_an_overflow_that_only_the_state_would_show_is_reported():
    g = camshaft.Graph()
    x = g.input("x", "float32", [1, 4])
    g.output("next", g.input("total", "float32", [1, 4]) + x @ np.abs(W) @ np.abs(U))
    engine = camshaft.build(g, state={"total": "next"}, precision="fp16")
    state = engine.state()
    with pytest.raises(camshaft.Error, match="overflowed"):
        engine.run({"x": np.full((1, 4), 60_000, "float32")}, state=state)
    assert not state["total"].any()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (recurrent, {"state": "auto"}, "has no cache"),
        (recurrent, {"state": {"hidden": "h_out"}}, 'names the input "hidden", but the model\'s inputs are'),
        (recurrent, {"state": ["h"]}, "state must be"),
        (recurrent, {"max_length": 5}, "asks for no state"),
        (indexed_cache, {"state": {"at": "y"}}, "cannot feed"),
        (lambda: growing(written_out), {"state": "auto", "max_length": 13}, "Lower max_length"),
        (lambda: growing(lambda g, new, past, keys, mask: keys.argmax(2)), {"state": "auto"}, "fixed buffer cannot"),
        (lambda: growing(lambda g, new, past, keys, mask: keys * 2), {"state": "auto"}, '"y" grows with the caches'),
    ],
)
def test_a_bad_build_is_refused(model, options, message):
    with pytest.raises(camshaft.Error, match=message):
        camshaft.build(model(), **options)


def test_a_run_needs_its_own_engines_state():
    engine, other = (camshaft.build(recurrent(), state={"h": "h_out"}) for _ in range(2))
    for run in (engine.run, engine.context().run):
        with pytest.raises(camshaft.Error, match="a run needs one"):
            run({"x": normal(1, 4)})
        with pytest.raises(camshaft.Error, match="belongs to another engine"):
            run({"x": normal(1, 4)}, state=other.state())
    with pytest.raises(camshaft.Error, match="has no state"):
        camshaft.build(recurrent()).state()


def test_the_commands_take_state(command, tmp_path):
    camshaft.build(growing(attention), state="auto", max_length=200).save(tmp_path / "cache.plan")
    assert command(f"bench {tmp_path}/cache.plan --runs 5 --json")["runs"] == 5
    assert "past" in command(f"inspect {tmp_path}/cache.plan")
    command(f"inspect {tmp_path}/cache.plan --html {tmp_path}/cache.html")
    assert "scatter" in (tmp_path / "cache.html").read_text()
