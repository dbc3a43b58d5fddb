"""`camshaft serve` on a private Ray, through the unmodified tritonclient."""

import http.client
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import camshaft
from support import call, code_blocks, gated_conv, image_model, lookup, python, random, relative_error
from support.islands import HERE, eventually, island, stop
from support.judges import session

triton = pytest.importorskip("tritonclient.http")
read_metrics = pytest.importorskip("prometheus_client.parser").text_string_to_metric_families

JUDGE = session(gated_conv())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans à servir")
    shapes = {"x": [(n, 3, 16, 16) for n in (1, 4, 8)]}
    camshaft.build(gated_conv(), shapes=shapes, device="cpu", tune=False).save(folder / "conv.plan")
    camshaft.build(lookup(), device="cpu", tune=False).save(folder / "é.plan")
    camshaft.build(image_model(), device="cpu", tune=False).save(folder / "model.plan")
    plans = (folder / "conv.plan", f"lookup={folder / 'é.plan'}", folder / "model.plan")
    with island() as hosts:
        limits = ("--max-batch", 4, "--max-wait-ms", 20, "--max-queue", 8, "--max-request-mb", 1)
        process, log = hosts.serve(*plans, *limits, RAY_metrics_report_interval_ms="1000")
        yield SimpleNamespace(hosts=hosts, process=process, log=log, folder=folder)


@pytest.fixture
def client(server):
    with triton.InferenceServerClient("127.0.0.1:8000") as client:
        yield client


def fetch(path, body=None):
    with closing(http.client.HTTPConnection("127.0.0.1", 8000, timeout=90)) as connection:
        connection.request("GET" if body is None else "POST", path, body)
        response = connection.getresponse()
        return response.status, response.read().decode()


def request_for(name, datatype, array):
    return json.dumps({"inputs": [{"name": name, "datatype": datatype, "shape": array.shape, "data": array.tolist()}]})


def look_up(index):
    return fetch("/v2/models/lookup/infer", request_for("i", "INT64", np.array([index])))


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("conv", "1")
    assert not client.is_model_ready("other") and not client.is_model_ready("conv", "2")
    assert client.get_server_metadata()["version"] == camshaft.__version__
    assert client.get_model_metadata("conv")["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3, 16, 16]}]
    configuration = client.get_model_config("conv")
    assert (configuration["max_batch_size"], configuration["output"][0]["dims"]) == (4, [8, 16, 16])
    assert {model["name"] for model in client.get_model_repository_index()} == {"conv", "lookup", "model"}


@pytest.mark.parametrize(("binary", "compression"), [(True, None), (False, None), (True, "gzip"), (False, "deflate")])
def test_answers_match_onnx_runtime(client, binary, compression):
    x = random(5, 3, 16, 16)
    given = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x, binary)
    wanted = triton.InferRequestedOutput("y", binary)
    compress = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    result = client.infer("conv", [given], outputs=[wanted], request_id="7", **compress)
    assert result.get_response()["id"] == "7"
    assert relative_error(result.as_numpy("y"), JUDGE.run(None, {"x": x})[0]) < 1e-5


def test_a_raw_request(server):
    x = random(1, 3, 16, 16)
    with closing(http.client.HTTPConnection("127.0.0.1", 8000, timeout=90)) as connection:
        connection.request("POST", "/v2/models/conv/infer", x.tobytes(), {"Inference-Header-Content-Length": "0"})
        response = connection.getresponse()
        length = int(response.headers["Inference-Header-Content-Length"])
        result = triton.InferenceServerClient.parse_response_body(response.read(), header_length=length)
    assert relative_error(result.as_numpy("y"), JUDGE.run(None, {"x": x})[0]) < 1e-5


@pytest.mark.parametrize("manual", ["docs", "tests/python/fixtures/release_0_1/manual"])
def test_the_manual_s_client(server, capsys, manual):
    (block,) = (block for block in code_blocks(f"{manual}/serving.md", "python") if "tritonclient" in block)
    exec(block, {})
    assert capsys.readouterr().out == "(1, 8, 32, 32)\n"


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("conv/infer", "{", 400, "not valid JSON"),
        ("conv/infer", request_for("x", "FP32", np.zeros((9, 3, 16, 16))), 400, "outside the range [1, 8]"),
        ("conv/infer", request_for("x", "FP32", np.zeros((1, 16, 16, 3))), 400, "channels-last"),
        ("conv/infer", " " * 1_000_001, 413, "larger than 1000000 bytes"),
        ("conv/infer", None, 405, "takes POST"),
        ("conv/train", "{}", 404, "a model has infer"),
        ("convex/infer", "{}", 404, "conv, lookup, model"),
    ],
    ids=["json", "range", "layout", "size", "method", "route", "model"],
)
def test_a_bad_request_gets_a_4xx_that_names_the_cause(server, path, body, status, words):
    answer = fetch(f"/v2/models/{path}", body)
    assert answer[0] == status
    assert words in json.loads(answer[1])["error"]


def test_bad_requests_spoil_no_batch_and_metrics_count_both(server):
    indices = [99 if i % 8 == 5 else i % 3 for i in range(160)]
    with ThreadPoolExecutor(6) as pool:
        for index, (status, text) in zip(indices, pool.map(look_up, indices), strict=True):
            if index == 99:
                assert status == 400 and "pick" in text
            else:
                assert json.loads(text)["outputs"][0]["data"] == [2 * index + 1, 2 * index + 2]

    def metric(name, **labels):
        samples = (sample for family in read_metrics(fetch("/v2/metrics")[1]) for sample in family.samples)
        wanted = (labels | {"application": "camshaft-lookup"}).items()
        return sum(s.value for s in samples if s.name == f"ray_camshaft_{name}" and wanted <= s.labels.items())

    eventually(lambda: [metric("requests_total", status=status) for status in ("200", "400")] == [140, 20], 60)
    eventually(lambda: metric("request_seconds_count") == 160, 60)
    assert 40 <= metric("runs_total") < 160


def test_overload_gets_a_503_while_the_server_stays_live(server):
    (replica,) = server.hosts.replicas("lookup")
    with ThreadPoolExecutor(40) as pool:
        os.kill(replica, signal.SIGSTOP)
        try:
            answers = [pool.submit(look_up, 1) for _ in range(40)]
            # How many Ray admits varies, and those wait on the stopped replica until they time out.
            eventually(lambda: any(answer.done() and answer.result()[0] == 503 for answer in answers), 30)
            assert fetch("/v2/health/live")[0] == 200
        finally:
            os.kill(replica, signal.SIGCONT)
    assert {answer.result()[0] for answer in answers} == {200, 503}
    eventually(lambda: 'error_code="503"' in fetch("/v2/metrics")[1], 60)


def test_every_port_is_on_loopback_or_asks_for_the_token(server):
    import grpc

    sockets = call("ss", "--no-header", "--listening", "--numeric", "--tcp", "--udp", "--processes").stdout
    owners = {line.split()[4]: line for line in sockets.splitlines()}
    assert "127.0.0.1:8000" in owners
    assert "127.0.0.1:8265" not in owners, "the dashboard is on"
    public = [address for address in owners if not address.startswith(("127.0.0.1:", "[::ffff:127.0.0.1]:"))]
    assert len(public) == 4, sockets  # Serve gives each replica one, whatever it is told.
    for address in public:
        assert "ray::ServeRepli" in owners[address]
        with grpc.insecure_channel(f"{HERE}:{address.rpartition(':')[2]}", [("grpc.enable_http_proxy", 0)]) as channel:
            with pytest.raises(grpc.RpcError) as refused:
                channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=60)
            assert refused.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_private_ray_has_the_file_that_keeps_it_from_asking_which_cloud_it_is_in(server):
    (head,) = (pid for pid, line in server.hosts.processes().items() if "dashboard/dashboard.py" in line)
    variables = dict(each.partition("=")[::2] for each in Path(f"/proc/{head}/environ").read_text().split("\0"))
    users_home = server.hosts.environment["HOME"]
    assert variables["HOME"] != users_home
    assert Path(variables["HOME"], "ray_bootstrap_config.yaml").is_file()
    assert variables["PYTHONUSERBASE"] == f"{users_home}/.local"


def test_ray_refuses_a_program_without_the_token(server):
    (raylet,) = (line for line in server.hosts.processes().values() if line.split("\0")[0].endswith("/raylet"))
    address = next(part for part in raylet.split("\0") if part.startswith("--gcs-address=")).partition("=")[2]
    command = ("-m", "camshaft", "serve", server.folder / "conv.plan", "--address", address)
    environment = server.hosts.environment | {"RAY_AUTH_MODE": "disabled", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    printed = python(*command, env=environment, status=1, timeout=200).stderr
    assert "cannot join Ray" in printed and "token" in printed and "Traceback" not in printed


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["conv.plan"], "cannot listen on 127.0.0.1:8000"),
        (["missing.plan"], "missing.plan"),
        (["é.plan"], "NAME=PLAN"),
        (["conv.plan", "conv=é.plan"], 'two plans are named "conv"'),
        (["conv.plan", "--replicas", 0], "replicas must be at least 1"),
    ],
)
def test_a_mistake_is_named_before_ray_starts(server, arguments, words):
    command = (sys.executable, "-m", "camshaft", "serve", *arguments)
    printed = call(*command, cwd=server.folder, env=server.hosts.environment, status=1, timeout=100).stderr
    assert printed.startswith("error: ") and words in printed


def test_a_killed_replica_comes_back(server):
    (replica,) = server.hosts.replicas("lookup")
    os.kill(replica, signal.SIGKILL)
    eventually(lambda: look_up(0)[0] == 200)
    assert server.hosts.replicas("lookup") not in ([], [replica])


def test_sigterm_ends_every_process(server):
    assert stop(server.process) == 0, server.log.read_text()
    eventually(lambda: not server.hosts.processes(), 60)
