"""Decoders in the forms that Optimum and onnxruntime-genai write, judged by ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest

import camshaft
from support import random
from support.judges import assert_close, one_node, session

PROMPTS = [[5, 9, 33, 4, 21, 8, 20], [14], [7, 30, 3]]
PAST, PRESENT = (f'"{name}.0.key", "{name}.0.value"' for name in ("past_key_values", "present"))
WEIGHTS = {
    "table": random(40, 32),
    "places": random(32, 32, seed=1),
    "head": random(32, 40, seed=2),
    "wq": random(32, 32, seed=3) / 4,
    "wk": random(32, 16, seed=4) / 4,
    "wv": random(32, 16, seed=5),
    "cosines": np.cos(random(32, 8, seed=6)),
    "sines": np.sin(random(32, 8, seed=6)),
    "router": random(32, 4, seed=7),
    "experts_in": random(4, 16, 32, seed=8) / 8,
    "experts_out": random(4, 32, 16, seed=9) / 8,
}
PROJECT = "q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)"
GROUPED = f"""
    x = Gather(table, input_ids)  {PROJECT}
    one = Constant<value_ints = [1]>()  ones = ReduceSum(attention_mask, one)  last = Sub(ones, one)
    sizes = Shape<start = 1>(attention_mask)  size = Squeeze(sizes)  total = Cast<to = 6>(size)
    lasts = Cast<to = 6>(last)
    y, {PRESENT} = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1,
        do_rotary = 1, local_window_size = 5>(q, k, v, {PAST}, lasts, total, cosines, sines)
    logits = MatMul(y, head)"""


def concatenating(causal=1, suffix="", past=PAST):
    return f"""
    words = Gather(table, input_ids)  place = Gather(places, position_ids)  x = Add(words, place)  {PROJECT}
    axes = Constant<value_ints = [1, 2]>()  row = Unsqueeze(attention_mask, axes)  shown = Cast<to = 9>(row)
    width = Shape<start = 1>(input_ids)  unit = Constant<value_ints = [1]>()  target = Concat<axis = 0>(width, unit)
    mask = Expand(shown, target)
    y, {PRESENT.replace('",', f'{suffix}",').removesuffix('"')}{suffix}" =
        Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = {causal}>(q, k, v, mask{", " if past else ""}{past})
    logits{suffix} = MatMul(y, head)"""


def merged(causal):
    """Its branch with a cache lacks the causal mask where it was traced on one token."""

    def branch(suffix, *settings):
        results = f'logits{suffix}, "present.0.key{suffix}", "present.0.value{suffix}"'
        return f"branch{suffix} () => ({results}) {{ {concatenating(settings[0], suffix, settings[1])} }}"

    branches = f"then_branch = {branch('_then', causal, PAST)}, else_branch = {branch('_else', 1, '')}"
    return f"logits, {PRESENT} = If<{branches}>(use_cache_branch)"


def decoder(body):
    inputs = ["int64[batch, tokens] input_ids", "int64[batch, total] attention_mask"]
    inputs += ["int64[batch, tokens] position_ids"] * ("position_ids" in body)
    inputs += ["bool[1] use_cache_branch"] * ("use_cache_branch" in body)
    inputs += [f"float[batch, 1, past, 16] {name}" for name in PAST.split(", ")]
    outputs = [
        "float[batch, tokens, 40] logits",
        *(f"float[batch, 1, after, 16] {name}" for name in PRESENT.split(", ")),
    ]
    header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} main ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in WEIGHTS.items() if name in body)
    return model


def feeds_for(names, tokens, past):
    positions = np.arange(past, past + len(tokens))
    given = {"input_ids": [tokens], "attention_mask": [[1] * (past + len(tokens))], "position_ids": [positions]}
    return {name: np.array(given[name]) for name in names if name in given}


def whole_logits(judge, tokens):
    names = [each.name for each in judge.get_inputs()]
    empty = {name: np.zeros((1, 1, 0, 16), "float32") for name in names if name.startswith("past")}
    branch = {"use_cache_branch": np.array([False])} if "use_cache_branch" in names else {}
    return judge.run(["logits"], feeds_for(names, tokens, 0) | empty | branch)[0]


# Its positions are those in the cache, which padding would move.
COUNTING = """
    filled = Shape<start = 2, end = 3>("past_key_values.0.key")  added = Shape<start = 1>(input_ids)
    reached = Add(filled, added)  place = Slice(places, filled, reached)"""
EXPERTS = """
    scores = MatMul(y, router)  rows = Flatten<axis = 2>(scores)
    mixed = com.microsoft.MoE<k = 2>(y, rows, experts_in, "", experts_out)  logits = MatMul(mixed, head)"""
FORMS = {
    "without positions": COUNTING + concatenating().replace("place = Gather(places, position_ids)", ""),
    "concatenating": concatenating(),
    "grouped": GROUPED,
    "with experts": GROUPED.replace("logits = MatMul(y, head)", EXPERTS),
    "merged": merged(1),
    "merged for one token": merged(0),
}


def judge_of(form):
    model = decoder(FORMS[form])
    if "experts" in form:
        # ONNX Runtime 1.30's MoE gives zeros here, unless its input is also an output of the graph.
        model.graph.output.append(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
    return session(model)


@pytest.mark.parametrize("form", FORMS)
def test_a_generator_reads_a_folder(form, tmp_path):
    onnx.save(decoder(FORMS[form]), tmp_path / ("decoder_model_merged.onnx" if "merged" in form else "model.onnx"))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [38, 39]}))
    generator, judge = camshaft.Generator(tmp_path, max_length=32, max_batch=3), judge_of(form)
    assert generator.stop_tokens == [38, 39]
    assert generator.decoder.capturable == ("experts" not in form)
    for prompt, new in zip(PROMPTS, generator.generate(PROMPTS, max_new_tokens=12, stop_tokens=[]), strict=True):
        assert new == whole_logits(judge, prompt + new[:-1])[0, -12:].argmax(1).tolist()
    assert_close(generator.logits(PROMPTS[0]), whole_logits(judge, PROMPTS[0])[0, -1], 1e-4)


@pytest.mark.parametrize("form", ["concatenating", "grouped", "merged", "with experts"])
def test_auto_finds_the_caches(form):
    engine, tokens = camshaft.build(decoder(FORMS[form]), state="auto", max_length=8), PROMPTS[0]
    assert [each.shape for each in engine.state_tensors] == [("batch", 1, 8, 16)] * 2
    assert engine.capturable == ("experts" not in form)
    state, names = engine.state(), [each.name for each in engine.inputs]
    runs = [engine.run(feeds_for(names, tokens[a:b], a), state=state)["logits"] for a, b in ((0, 3), (3, 4), (4, 7))]
    assert_close(np.concatenate(runs, 1), whole_logits(judge_of(form), tokens), 1e-4)


def test_a_branch_traced_on_one_token_refuses_more():
    engine = camshaft.build(decoder(merged(0)), state="auto", max_length=8)
    state, names = engine.state(), [each.name for each in engine.inputs]
    engine.run(feeds_for(names, [1], 0), state=state)
    with pytest.raises(camshaft.Error, match="a run takes 1 token, not 2"):
        engine.run(feeds_for(names, [1, 2], 1), state=state)


def test_a_genai_config_names_the_encoder_and_the_caches(tmp_path):
    def save(name, text):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> main {text}')
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(w, key) for key, w in WEIGHTS.items() if key in text
        )
        onnx.save(model, tmp_path / name)
        return session(model)

    def caches(*names, length):
        return ", ".join(f"float[batch, 1, {length}, 16] {name}_0" for name in names)

    encoder = save(
        "ears.onnx",
        f"""(float[batch, 6, 32] sound) => (float[batch, 6, 32] hidden_states, {caches("heard_k", "heard_v", length=6)})
        {{ hidden_states = Tanh(sound)  one = Constant<value_ints = [1]>()  x = Unsqueeze(hidden_states, one)
           heard_k_0 = MatMul(x, wk)  heard_v_0 = MatMul(x, wv) }}""",
    )
    judge = save(
        "mouth.onnx",
        f"""(int32[batch, tokens] input_ids, {caches("old_k", "old_v", length="past")},
             {caches("far_k", "far_v", length=6)})
        => (float[batch, tokens, 40] logits, {caches("new_k", "new_v", length="after")})
        {{ x = Gather(table, input_ids)  k = MatMul(x, wk)  v = MatMul(x, wv)
           y, new_k_0, new_v_0 =
               com.microsoft.MultiHeadAttention<num_heads = 1, unidirectional = 1>(k, k, v, , , , old_k_0, old_v_0)
           z = com.microsoft.MultiHeadAttention<num_heads = 1>(y, far_k_0, far_v_0)
           both = Concat<axis = 2>(y, z)  logits = MatMul(both, head) }}""",
    )

    def names(kind, start):
        return {f"{kind}_{part}_names": f"{start}_{part[0]}_%d" for part in ("key", "value")}

    ears = {"inputs": {"audio_features": "sound"}, "outputs": names("cross_present", "heard")}
    mouth = {"inputs": names("past", "old") | names("cross_past", "far"), "outputs": names("present", "new")}
    sections = {"encoder": ears | {"filename": "ears.onnx"}, "decoder": mouth | {"filename": "mouth.onnx"}}
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": sections | {"bos_token_id": 1}}))
    sound, empty = random(1, 6, 32), np.zeros((1, 1, 0, 16), "float32")
    generator = camshaft.Generator(tmp_path, max_length=16, max_batch=1, tune=False)
    new = generator.generate(PROMPTS[2], max_new_tokens=8, inputs={"input_features": sound})
    _, keys, values = encoder.run(None, {"sound": sound})
    feeds = {"old_k_0": empty, "old_v_0": empty, "far_k_0": keys, "far_v_0": values}
    logits = judge.run(["logits"], feeds | {"input_ids": np.array([PROMPTS[2] + new[:-1]], np.int32)})[0]
    assert new == logits[0, -8:].argmax(1).tolist()


def test_a_decoder_without_a_cache_is_refused(tmp_path):
    model, _ = one_node("Relu", [random(2)])
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(camshaft.Error, match="Export the decoder with its cache"):
        camshaft.Generator(tmp_path / "model.onnx")


ROTARY = [np.cos(random(12, 8)), np.sin(random(12, 8))]


def grouped_node(tokens, past, lasts, total, more=(), packed=False, **attributes):
    batch = len(lasts)
    qkv = [random(batch, tokens, heads * 16, seed=i) for i, heads in enumerate((4, 2, 2))]
    caches = [None if past is None else random(batch, 2, past, 16, seed=seed) for seed in (3, 4)]
    inputs = [
        *([np.concatenate(qkv, 2), None, None] if packed else qkv),
        *caches,
        np.int32(lasts),
        np.int32(total),
        *more,
    ]
    return one_node("com.microsoft.GroupQueryAttention", inputs, 3, num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize(
    "case",
    [
        {"tokens": 5, "past": None, "lasts": [4, 4], "total": 5},
        {"tokens": 5, "past": 9, "lasts": [4, 2], "total": 5, "packed": True, "scale": 0.4},
        {"tokens": 1, "past": 6, "lasts": [6, 3], "total": 7, "softcap": 1.5},
        {"tokens": 1, "past": 9, "lasts": [6, 3], "total": 7, "local_window_size": 3},
        {"tokens": 3, "past": 4, "lasts": [6], "total": 7, "local_window_size": 2, "do_rotary": 1, "more": ROTARY},
        {"tokens": 1, "past": 9, "lasts": [6, 3], "total": 7, "do_rotary": 1, "rotary_interleaved": 1, "more": ROTARY},
        {"tokens": 1, "past": 9, "lasts": [6, 3], "total": 7, "do_rotary": 1, "more": [*ROTARY, np.array([[9], [1]])]},
        {"tokens": 2, "past": 9, "lasts": [6], "total": 7, "more": [None, None, None, random(1, 4, 2, 7)]},
        {"tokens": 2, "past": 9, "lasts": [6], "total": 7, "local_window_size": 3, "more": [*[None] * 4, random(4)]},
        {"tokens": 1, "past": 9, "lasts": [6, 3], "total": 7, "smooth_softmax": 1},
    ],
)
def test_group_query_attention(case):
    """What lies past a sequence's length is left open."""
    model, feeds = grouped_node(**case)
    actual, expected = list(camshaft.build(model, tune=False).run(feeds).values()), session(model).run(None, feeds)
    assert [each.shape for each in actual] == [each.shape for each in expected]
    for row, last in enumerate(case["lasts"]):
        assert_close(actual[0][row, : last + 1], expected[0][row, : last + 1])
        for ours, theirs in zip(actual[1:], expected[1:], strict=True):
            assert_close(ours[row, :, : last + 1], theirs[row, :, : last + 1])


@pytest.mark.parametrize("past", ["past", 8])
def test_a_total_length_that_is_an_input_is_not_read_by_the_host(past):
    model, feeds = grouped_node(3, 8, [2], 3)
    for cache in model.graph.input[3:5] if past == "past" else ():
        cache.type.tensor_type.shape.dim[2].dim_param = past
        cache.type.tensor_type.shape.dim[3].dim_param = "head_size"
    engine = camshaft.build(model, state="auto", max_length=8)
    assert engine.capturable
    state, judge = engine.state(), session(model)
    caches = [np.zeros((1, 2, 0 if past == "past" else 8, 16), "float32")] * 2
    for total in (3, 6):
        given = {name: feeds[name] * total for name in ("in0", "in1", "in2")}
        given |= {"in5": np.int32([total - 1]), "in6": np.array(total, "int32")}
        expected, *caches = judge.run(None, given | {"in3": caches[0], "in4": caches[1]})
        assert_close(engine.run(given, state=state)["out0"], expected)
