"""What a generator does around its model: batches, sampling, stopping, streaming, text, plans and bad requests."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import camshaft
from support import decoders
from support.decoders import PROMPTS, VOCABULARY

TEMPLATE = "{% for m in messages %}w{{ m.role | length }} {{ m.content }} {{ eos_token }} {% endfor %}w9"


@pytest.fixture(scope="module")
def model():
    return decoders.seeded("llama")


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    place = tmp_path_factory.mktemp("llama")
    model.save_pretrained(place)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="w96", chat_template=TEMPLATE
    ).save_pretrained(place)
    return place


@pytest.fixture(scope="module")
def phases():
    return []


@pytest.fixture(scope="module")
def generator(folder, phases):
    return camshaft.Generator(folder, max_length=32, max_batch=2, progress=lambda step: phases.append(step.phase))


@pytest.fixture(scope="module")
def plan(generator, tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "llama.plan"
    generator.save(path)
    return path


def words(tokens):
    return "".join(f" w{token}" for token in tokens if token != 96)


def test_more_prompts_than_a_batch_take_turns(generator, model):
    assert generator.generate(PROMPTS, max_new_tokens=6) == [decoders.greedy(model, prompt, 6) for prompt in PROMPTS]
    assert generator.generate([]) == []
    assert generator.generate(np.array([[1, 2], [3, 4]]), max_new_tokens=0) == [[], []]


def test_progress_covers_reading_and_building(generator, phases):
    assert list(dict.fromkeys(phases))[:3] == ["download", "trace", "optimise"]


def test_it_goes_on_to_max_length_by_default(generator, model):
    assert generator.generate(PROMPTS[0]) == decoders.greedy(model, PROMPTS[0], 32 - len(PROMPTS[0]))


def test_each_sequence_ends_with_its_own_stop_token(generator):
    first, second = generator.generate(PROMPTS[:2], max_new_tokens=12)
    stop = next(token for token in first[2:] if token not in second and token not in first[:2])
    assert generator.generate(PROMPTS[:2], max_new_tokens=12, stop_tokens=[stop]) == [
        first[: first.index(stop) + 1],
        second,
    ]


def test_a_seed_decides_the_draws(generator):
    def draw(**settings):
        return generator.generate([PROMPTS[1]] * 2, max_new_tokens=12, **settings)

    assert draw(seed=1) == draw(seed=1) != draw(seed=2)
    assert draw(seed=1)[0] != draw(seed=1)[1]
    assert draw(temperature=1) != draw(temperature=1)
    assert draw(top_k=1) == draw(top_p=1e-6) == draw(temperature=0, seed=3) == draw()


def test_draws_follow_the_models_probabilities(generator, model):
    logits = decoders.next_logits(model, PROMPTS[2])
    best = np.argsort(-logits)[:4]
    shares = np.exp(logits[best] / 0.7) / np.exp(logits[best] / 0.7).sum()
    drawn = generator.generate([PROMPTS[2]] * 1000, max_new_tokens=1, temperature=0.7, top_k=4, seed=0)
    counts = Counter(token for (token,) in drawn)
    assert set(counts) == set(best)
    np.testing.assert_allclose([counts[token] / 1000 for token in best], shares, atol=0.05)


def test_streams_interleave_and_may_be_dropped(generator):
    expected = generator.generate(PROMPTS[:2], max_new_tokens=8)
    streams = [generator.stream(prompt, max_new_tokens=8) for prompt in PROMPTS[:2]]
    assert [list(each) for each in zip(*zip(*streams, strict=True), strict=True)] == expected
    assert next(generator.stream(PROMPTS[0])) == expected[0][0]
    assert generator.generate(PROMPTS[:2], max_new_tokens=8) == expected


def test_threads_share_a_generator(generator):
    expected = generator.generate(PROMPTS, max_new_tokens=10)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: generator.generate(prompt, max_new_tokens=10), PROMPTS * 4)) == expected * 4


def test_ctrl_c_ends_a_generation_and_leaves_the_generator_whole(generator):
    expected = generator.generate(PROMPTS[0], max_new_tokens=4)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts by ignoring it.
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        generator.generate([[1]] * 20_000)
    assert generator.generate(PROMPTS[0], max_new_tokens=4) == expected


def test_text_gives_text(generator):
    expected = words(generator.generate([7, 80], max_new_tokens=5))
    assert generator.generate("w7 w80", max_new_tokens=5) == expected
    assert generator.generate(["w7 w80"], max_new_tokens=5) == [expected]
    assert "".join(generator.stream("w7 w80", max_new_tokens=5)) == expected


def test_a_chat_uses_the_models_template(generator):
    assert generator.generate("w7", chat=True, max_new_tokens=5) == words(
        generator.generate([4, 7, 96, 9], max_new_tokens=5)
    )
    messages = [{"role": "system", "content": "w3"}, {"role": "user", "content": "{{ 7 }}"}]
    np.testing.assert_array_equal(generator.logits(messages), generator.logits([6, 3, 96, 4, 0, 0, 0, 96, 9]))


def test_a_chat_template_is_sandboxed(model, folder, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes((folder / "tokenizer.json").read_bytes())
    (tmp_path / "chat_template.jinja").write_text("{{ messages.__class__.__mro__[1].__subclasses__() }}")
    generator = camshaft.Generator(model, max_length=8, max_batch=1, tune=False, tokenizer=tmp_path)
    with pytest.raises(camshaft.Error, match="chat template fails: SecurityError"):
        generator.generate("w1", chat=True)


def test_a_repositorys_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(camshaft.Error, match="never runs a repository's code"):
        camshaft.Generator(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_plan_needs_neither_pytorch_nor_transformers(generator, plan):
    program = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None; import camshaft\n"
        "print(camshaft.Generator(sys.argv[1]).generate('w7', chat=True, max_new_tokens=5))"
    )
    printed = subprocess.run([sys.executable, "-c", program, plan], capture_output=True, text=True, check=True).stdout
    assert printed == generator.generate("w7", chat=True, max_new_tokens=5) + "\n"


def test_an_encoder_and_its_decoder_share_one_plan(tmp_path):
    generator = camshaft.Generator(decoders.seeded("whisper"), max_length=16, max_batch=1, tune=False)
    inputs = {"input_features": np.random.default_rng(0).standard_normal((2, 8, 20))}
    generator.save(tmp_path / "whisper.plan")
    loaded = camshaft.Generator(tmp_path / "whisper.plan")
    assert loaded.generate([[], [1, 5]], inputs=inputs) == generator.generate([[1], [1, 5]], inputs=inputs)
    with pytest.raises(camshaft.Error, match='needs the input "input_features"'):
        loaded.generate([[1]])
    with pytest.raises(camshaft.Error, match="a row for each of the 1 prompts"):
        loaded.generate([[1]], inputs=inputs)
    whole = (tmp_path / "whisper.plan").read_bytes()
    for size in (8, 5000, len(whole) - 100):
        (tmp_path / "cut.plan").write_bytes(whole[:size])
        with pytest.raises(camshaft.Error, match="damaged"):
            camshaft.Generator(tmp_path / "cut.plan")


def test_suppressed_tokens_are_never_drawn():
    model = decoders.seeded("llama")
    usual = decoders.greedy(model, PROMPTS[0], 1)
    model.generation_config.update(suppress_tokens=list(range(0, VOCABULARY, 2)), begin_suppress_tokens=usual)
    expected = model.generate(torch.tensor(PROMPTS[:1]), max_new_tokens=8)[0, -8:].tolist()
    generator = camshaft.Generator(model, precision="fp16", max_length=32, max_batch=1, tune=False)
    assert generator.generate(PROMPTS[0], max_new_tokens=8) == expected
    assert all(token % 2 for token in generator.generate(PROMPTS[0], temperature=50, seed=0))


def test_the_command_streams_from_a_plan(generator, plan, command):
    expected = generator.generate("w7", chat=True, max_new_tokens=5, top_p=0.9, seed=1)
    assert command(f"generate {plan} --prompt w7 --chat -n 5 --top-p 0.9 --seed 1") == expected + "\n"
    with pytest.raises(camshaft.Error, match="is a plan, whose precision and sizes are fixed"):
        command(f"generate {plan} --prompt w7 --precision fp16")


@pytest.mark.parametrize(
    ("prompts", "settings", "message"),
    [
        ([[1], []], {}, "prompt 1 has no tokens"),
        ([[VOCABULARY]], {}, "has the token 97, but the model's are from 0 to 96"),
        ([[-1]], {}, "has the token -1"),
        ([[1.5]], {}, "must be an integer"),
        ([[1] * 30], {"max_new_tokens": 3}, "30 tokens and 3 new ones would pass max_length, which is 32"),
        ([[1] * 32], {}, "would pass max_length"),
        ([[1]], {"temperature": -1}, "temperature must be finite and not negative"),
        ([[1]], {"top_p": 0}, "top_p must be above 0"),
        ([[1]], {"inputs": {"x": np.zeros(1)}}, "is for an encoder"),
    ],
)
def test_a_bad_request_is_refused(generator, prompts, settings, message):
    with pytest.raises(camshaft.Error, match=message):
        generator.generate(prompts, **settings)


def test_a_misspelt_option_is_refused(generator):
    with pytest.raises(TypeError, match="no option 'topk'"):
        generator.stream([1], topk=3)


def test_an_ordinary_plan_is_no_generator(tmp_path):
    g = camshaft.Graph()
    g.output("y", g.input("x", "float32", [1]) + 1)
    camshaft.build(g).save(tmp_path / "plain.plan")
    with pytest.raises(camshaft.Error, match="not a generator's"):
        camshaft.Generator(tmp_path / "plain.plan")


def test_an_overflow_in_a_step_is_reported():
    model = decoders.seeded("llama")
    # Only the drawn token has this feature, which the first layer's keys magnify beyond FP16.
    model.model.embed_tokens.weight.data[:, 0] = 0
    (drawn,) = decoders.greedy(model, [5], 1)
    model.model.embed_tokens.weight.data[drawn, 0] = 100
    model.model.layers[0].self_attn.k_proj.weight.data[:, 0] = 30_000
    generator = camshaft.Generator(model, precision="fp16", max_length=16, max_batch=1, tune=False)
    try:
        assert generator.generate([5], max_new_tokens=3) == decoders.greedy(model, [5], 3)
    except camshaft.Error as error:
        assert "overflow" in str(error)
        assert generator.generate([5], max_new_tokens=1) == [drawn]
