"""The back end inside the real Triton, through the unmodified tritonclient.

They share one network namespace, since gRPC's threads stay in the one where they began.
"""

import itertools
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

import camshaft
from camshaft import serving
from support import code_blocks, image_model, needs_gpu, non_zero, parse, python, random, relative_error
from support.islands import own_network
from support.judges import session
from support.triton_server import PlainClient, Refused, StockClient, needs_triton, running

pytestmark = needs_triton

WIDTH, ROWS = 16, 50
W, TABLE = random(WIDTH, WIDTH, seed=1), random(ROWS, WIDTH, seed=2)
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
HAS_GPU = len(camshaft.devices()) > 1
# Long enough that requests sent together are sure to meet.
PATIENT = "dynamic_batching { max_queue_delay_microseconds: 300000 }\n"


def mixer(edition=0):
    """Each row of y depends on its own x and i alone. `edition` shows which plan answered."""
    head = f"(float[N, {WIDTH}] x, int64[N, 1] i) => (float[N, {WIDTH}] y, int64[N, 1] edition)"
    body = "p = MatMul(x, w)  k = Squeeze(i, axis)  [pick] t = Gather(table, k)  s = Add(p, t)  y = Add(s, shift)"
    body += "  none = Sub(i, i)  edition = Add(none, number)"
    numbers = {"axis": np.array([1]), "number": np.array(edition), "shift": np.array(edition, np.float32)}
    return parse(f"{head} {{ {body} }}", w=W, table=TABLE, **numbers)


def mixed(inputs, edition=0):
    return inputs["x"] @ W + TABLE[inputs["i"][:, 0]] + edition


def rows(count, seed=0):
    return {"x": random(count, WIDTH, seed=seed), "i": (np.arange(count)[:, None] * 7 + seed) % ROWS}


def hidden_overflow():
    """The product overflows FP16 for large x, and the Sigmoid would hide that."""
    body = "[wide] p = MatMul(x, big)  [narrow] q = MatMul(p, small)  y = Sigmoid(q)"
    unit = np.eye(WIDTH, dtype=np.float32)
    return parse(f"(float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{ {body} }}", big=unit * 100, small=unit / 1e3)


MODELS = {
    "mixer": mixer,
    "model": image_model,
    "nonzero": non_zero,
    "centred": lambda: parse(
        "(float[N, 2] x) => (float[N, 2] y) { m = ReduceMean(x, axis)  y = Sub(x, m) }", axis=np.array([0])
    ),
    "scalars": lambda: parse("(float x, bool keep) => (float y) { n = Neg(x)  y = Where(keep, x, n) }"),
    "largest": lambda: parse("(float[N, 4] x) => (int64[N] y) { y = ArgMax<axis = 1, keepdims = 0>(x) }"),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans à servir")
    plans = [folder / f"{name}.plan" for name in MODELS]
    for plan, model in zip(plans, MODELS.values(), strict=True):
        camshaft.build(model(), tune=False).save(plan)
    printed = python("-m", "camshaft", "triton", *plans, "-o", folder / "served").stdout
    with own_network(), running(printed, folder / "log", "--model-control-mode=explicit", "--load-model=*") as server:
        server.folder, server.models = folder, folder / "served/models"
        yield server


@pytest.fixture(params=["http", "grpc"])
def client(server, request):
    with closing(StockClient(request.param)) as client:
        yield client


@pytest.fixture
def plain(server):
    with closing(PlainClient()) as client:
        yield client


@pytest.fixture
def deploy(server, plain):
    """Builds and loads a model as "more", with lines added to its configuration."""

    def load(model, device, config="", instances=1, **options):
        camshaft.build(model, device=device, tune=False, **options).save(server.folder / "more.plan")
        serving.write_triton_repository(
            {"more": server.folder / "more.plan"}, server.models.parent, device=device, instances=instances
        )
        with (server.models / "more/config.pbtxt").open("a") as file:
            file.write(config)
        plain.post("/v2/repository/models/more/load", {})

    yield load
    plain.post("/v2/repository/models/more/unload", {})
    shutil.rmtree(server.models / "more")


def together(model, requests, outputs=("y",)):
    """Each request's outputs, or its error's text."""

    def send(inputs):
        with closing(PlainClient()) as client:
            try:
                return client.infer(model, inputs, outputs)
            except Refused as error:
                return str(error)

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(send, requests))


def counts(model):
    with closing(StockClient("grpc")) as client:
        return client.counts(model)


def test_the_printed_command_listens_on_loopback_alone(server):
    tables = (Path(f"/proc/{server.process.pid}/net/{name}") for name in ("tcp", "tcp6"))
    lines = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()]
    listening = [line[1].split(":") for line in lines if line[3] == "0A"]
    assert sorted(int(port, 16) for _, port in listening) == [8000, 8001, 8002]
    assert all(address.endswith("0100007F") for address, _ in listening)


def test_the_configuration_comes_from_the_plan(server, client):
    assert (server.models / "mixer/config.pbtxt").read_text() == 'backend: "camshaft"\n'
    config = client.config("mixer")
    assert config["max_batch_size"] == 256 and "dynamic_batching" in config
    described = [(each["name"], each["data_type"], list(map(int, each["dims"]))) for each in config["input"]]
    assert described == [("x", "TYPE_FP32", [WIDTH]), ("i", "TYPE_INT64", [1])]
    (group,) = config["instance_group"]
    assert (group["kind"], group["count"]) == (("KIND_GPU", 3) if HAS_GPU else ("KIND_CPU", 1))


def test_answers_match_onnx_runtime_at_any_size(client):
    judge = session(image_model())
    for shape in (1, 3, 5, 7), (3, 3, 300, 200), (2, 3, 8, 8):
        x = random(*shape)
        assert relative_error(client.infer("model", {"x": x})["y"], judge.run(None, {"x": x})[0]) < 1e-5


def test_any_of_the_outputs_may_be_asked_for(client):
    assert relative_error(client.infer("mixer", rows(3))["y"], mixed(rows(3))) < 1e-5
    assert client.infer("mixer", rows(3), ["edition"])["edition"].tolist() == [[0]] * 3


def test_an_output_s_size_may_depend_on_data(client):
    for x in [0, 3, 0, 1], [0, 0], range(1000):
        found = client.infer("nonzero", {"x": np.array(x, np.float32)})["y"]
        np.testing.assert_array_equal(found, np.nonzero(x))


def test_tensors_without_axes_of_their_own_have_one_of_size_1(client):
    assert client.infer("scalars", {"x": np.array([2], np.float32), "keep": np.array([False])})["y"].tolist() == [-2]
    assert client.infer("largest", {"x": np.eye(4, dtype=np.float32)[::-1]})["y"].tolist() == [[3], [2], [1], [0]]


def test_a_bad_request_is_told_its_cause(client):
    for inputs, words in (
        (rows(2) | {"i": np.array([[0], [ROWS]])}, '"pick".*50'),
        (rows(2) | {"x": random(2, 3)}, "unexpected shape for input 'x'"),
        (rows(2) | {"x": rows(2)["x"].astype(np.float16)}, "FP16"),
        ({"x": rows(2)["x"]}, "expected 2 inputs"),
    ):
        with pytest.raises(Refused, match=words):
            client.infer("mixer", inputs)
    assert relative_error(client.infer("mixer", rows(2))["y"], mixed(rows(2))) < 1e-5


def test_a_boolean_that_is_neither_is_refused(plain):
    with pytest.raises(Refused, match=r'400.*"keep" is boolean'):
        plain.infer("scalars", {"x": np.ones(1, np.float32), "keep": np.array([2], np.uint8).view(bool)})


def test_the_manual_s_client(server, capsys):
    pytest.importorskip("tritonclient.http")
    (block,) = (block for block in code_blocks("docs/triton.md", "python") if "tritonclient" in block)
    exec(block, {})
    assert capsys.readouterr().out == "(1, 8, 32, 32)\n"


@pytest.mark.parametrize("device", DEVICES)
def test_requests_are_joined_and_a_bad_one_fails_alone(deploy, device):
    deploy(mixer(), device, PATIENT)
    requests = [rows(1 + seed % 3, seed) for seed in range(12)]
    for request, result in zip(requests, together("more", requests), strict=True):
        assert relative_error(result["y"], mixed(request)) < 1e-5
    answered, runs = counts("more")
    assert answered == 24 and runs <= 4
    requests[5]["i"][-1] = -ROWS - 1
    results = together("more", requests)
    assert re.search(r'400.*"pick".*-51', results.pop(5))
    for request, result in zip(requests[:5] + requests[6:], results, strict=True):
        assert relative_error(result["y"], mixed(request)) < 1e-5


@pytest.mark.parametrize("device", DEVICES)
def test_large_requests_of_several_sizes_are_joined_by_size(deploy, device):
    ragged = 'input { name: "x" data_type: TYPE_FP32 dims: [3, -1, -1] allow_ragged_batch: true }\n'
    deploy(image_model(), device, f"{PATIENT}{ragged}max_batch_size: 16\n")
    requests = [{"x": random(1, 3, 100 + 150 * (seed % 2), 300, seed=seed)} for seed in range(6)]
    judge = session(image_model())
    for request, result in zip(requests, together("more", requests), strict=True):
        assert relative_error(result["y"], judge.run(None, request)[0]) < 1e-5
    assert counts("more")[1] < 6


def test_rows_that_mix_are_never_joined_whatever_the_configuration_says(server, deploy):
    assert "centred: requests are not batched, because" in server.log.read_text()
    deploy(MODELS["centred"](), "cpu", PATIENT + "max_batch_size: 64\n")
    requests = [{"x": random(3, 2, seed=seed) + seed} for seed in range(4)]
    for request, result in zip(requests, together("more", requests), strict=True):
        np.testing.assert_allclose(result["y"], request["x"] - request["x"].mean(0), atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_one_request_s_nan_does_not_hide_another_s_overflow(deploy, device):
    options = {"precision": "fp16", "layer_precisions": {"wide": "fp16", "narrow": "fp16"}}
    deploy(hidden_overflow(), device, PATIENT, **options)
    requests = [{"x": np.full((1, WIDTH), value, np.float32)} for value in (1, np.nan, 700, 2)]
    with pytest.raises(camshaft.Error) as alone:
        camshaft.build(hidden_overflow(), device=device, tune=False, **options).run(requests[2])
    one, nan, overflowed, two = together("more", requests)
    assert str(alone.value) in overflowed and np.isnan(nan["y"]).all()
    np.testing.assert_allclose([one["y"][0, 0], two["y"][0, 0]], [0.525, 0.5498], atol=2e-3)


def shared_regions(kind, stack, client, sizes):
    """Registers a region of each size, and gives functions that write one and read one."""
    shared = pytest.importorskip(f"tritonclient.utils.{'cuda_' * (kind == 'cuda')}shared_memory")
    regions = {}
    for name, size in sizes.items():
        if kind == "cuda":
            regions[name] = shared.create_shared_memory_region(name, size, 0)
            client.stock.register_cuda_shared_memory(name, shared.get_raw_handle(regions[name]), 0, size)
        else:
            regions[name] = shared.create_shared_memory_region(name, f"/camshaft-{os.getpid()}-{name}", size)
            client.stock.register_system_shared_memory(name, f"/camshaft-{os.getpid()}-{name}", size)
        stack.callback(shared.destroy_shared_memory_region, regions[name])
        stack.callback(getattr(client.stock, f"unregister_{kind}_shared_memory"), name)
    return (
        lambda name, x: shared.set_shared_memory_region(regions[name], [x]),
        lambda name, shape: shared.get_contents_as_numpy(regions[name], np.float32, shape).copy(),
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["system", pytest.param("cuda", marks=needs_gpu)])
def test_shared_memory_alone_and_in_a_batch(deploy, device, kind):
    deploy(mixer(), device, PATIENT)
    size, names = 2 * WIDTH * 4, [f"{side}{seed}" for side in "xy" for seed in range(4)]
    with closing(StockClient("grpc")) as client, ExitStack() as stack:
        write, read = shared_regions(kind, stack, client, dict.fromkeys(names, size))

        def send(seed, room=size):
            inputs, module = rows(2, seed), client.module
            x, i = module.InferInput("x", (2, WIDTH), "FP32"), module.InferInput("i", (2, 1), "INT64")
            y = module.InferRequestedOutput("y")
            x.set_shared_memory(f"x{seed}", size)
            y.set_shared_memory(f"y{seed}", room)
            return client.stock.infer("more", [x, i.set_data_from_numpy(inputs["i"])], outputs=[y])

        for seed in range(4):
            write(f"x{seed}", rows(2, seed)["x"])
        send(0)
        with ThreadPoolExecutor(4) as pool:
            good, cramped = [pool.submit(send, seed) for seed in (1, 2)], pool.submit(send, 3, size // 2)
            (from_host,) = together("more", [rows(3, 9)])
        assert "should be at least" in str(cramped.exception()) and not any(each.exception() for each in good)
        assert relative_error(from_host["y"], mixed(rows(3, 9))) < 1e-5
        for seed in range(3):
            assert relative_error(read(f"y{seed}", (2, WIDTH)), mixed(rows(2, seed))) < 1e-5


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('input { name: "x" data_type: TYPE_FP32 dims: [-1, 16] }', 'lacks the plan\'s input "i"'),
        ('output { name: "y" data_type: TYPE_FP16 dims: [-1, 16] }', "TYPE_FP32 in the plan, not TYPE_FP16"),
        ('output { name: "z" data_type: TYPE_FP32 dims: [-1] }', 'no output "z"'),
        ('parameters { key: "precision" value: { string_value: "fp16" } }', 'no option "precision" for loading'),
        ('default_model_filename: "other.plan"', "cannot read .*other.plan"),
        ('default_model_filename: "."', "cannot read"),
        ('default_model_filename: "../config.pbtxt"', "not a .*plan"),
    ],
)
def test_a_model_that_cannot_load_says_why_and_harms_no_other(deploy, plain, config, words):
    with pytest.raises(Refused, match=words):
        deploy(mixer(), "cpu", config)
    assert relative_error(plain.infer("mixer", rows(1))["y"], mixed(rows(1))) < 1e-5


def resident_mib(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


@pytest.mark.parametrize(
    ("device", "total"),
    [
        ("cpu", 3_000),
        pytest.param("cpu", 100_000, marks=pytest.mark.full),
        pytest.param("cuda", 20_000, marks=needs_gpu),
    ],
)
def test_32_clients_with_bad_requests_and_a_reload(server, deploy, device, total):
    others = "instance_group [{ kind: KIND_CPU count: 1 }]\n" if device == "cuda" else ""
    deploy(mixer(), device, others, instances=2)
    tickets, editions, memory = itertools.count(), set(), {}
    pool_of_rows, reloaded = random(total + 3, WIDTH), threading.Event()

    def check_one(client, ticket):
        count = 1 + ticket % 3
        inputs = {"x": pool_of_rows[ticket : ticket + count], "i": np.full((count, 1), ticket % ROWS)}
        if ticket % 37 == 0:
            with pytest.raises(Refused, match=rf"\b{ROWS + ticket}\b"):
                client.infer("more", inputs | {"i": np.full((count, 1), ROWS + ticket)})
        elif ticket % 101 == 0:
            with pytest.raises(Refused, match="unexpected shape"):
                client.infer("more", inputs | {"x": inputs["x"][:, 1:]})
        else:
            was_reloaded = reloaded.is_set()
            result = client.infer("more", inputs, ("y", "edition"))
            edition = int(result["edition"][0, 0])
            assert edition == 1 or not was_reloaded
            assert result["y"].shape == (count, WIDTH) and np.abs(result["y"] - mixed(inputs, edition)).max() < 1e-4
            editions.add(edition)

    def work(number):
        with closing(StockClient("grpc") if number % 2 else PlainClient()) as client:
            while (ticket := next(tickets)) < total or not reloaded.is_set():
                if ticket == total // 5:
                    try:
                        deploy(mixer(1), device, others, instances=2)
                    finally:
                        reloaded.set()
                if ticket in (total // 2, total - 1):
                    memory[ticket] = resident_mib(server.process)
                check_one(client, ticket % total)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(work, range(32)))
    assert editions == {0, 1}
    print(f"{next(tickets)} requests; MiB resident after so many: {memory}")
    if total >= 20_000:  # A shorter run is still warming up.
        assert memory[total - 1] < memory[total // 2] + 4
