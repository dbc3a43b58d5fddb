"""Why fusions were declined, and the page of `camshaft inspect --html`."""

import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest

import camshaft
from support import ROOT, gated_conv, non_zero, parse, python, random, saved

FIXTURES = ROOT / "tests/python/fixtures"
HOSTILE = '</text></svg><img src=x onerror="document.title=1"><script>document.title=1</script>'


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_page(*arguments):
    python("-m", "camshaft", "inspect", *arguments, "--no-tune", "--html", "page.html")
    return Path("page.html")


def hostile_model():
    model = gated_conv()
    for number, node in enumerate(model.graph.node):
        node.name = f"{HOSTILE}{number}"
    model.graph.output[0].name = model.graph.node[-1].output[0] = HOSTILE
    return saved(model, Path("<b>model.onnx"))


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(page.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def reasons(model, **options):
    engine = camshaft.build(model, tune=False, **options)
    return " ".join(reason for layer in camshaft.explain(engine, tune=False).layers for reason in layer.declined)


def product_then(body, outputs="float[4, 8] y"):
    return parse(f"(float[4, 8] x) => ({outputs}) {{ p = MatMul(x, w)  {body} }}", w=random(8, 8))


def test_each_declined_fusion_has_its_reason():
    assert reasons(product_then("y = Tanh(p)")) == ""
    assert "is an output" in reasons(product_then("y = Tanh(p)", "float[4, 8] y, float[4, 8] p"))
    assert "more than one layer" in reasons(
        product_then("t = Tanh(p)  q = Softmax(p)  y = MatMul(q, w)", "float[4, 8] y, float[4, 8] t")
    )
    assert "broadcasts" in reasons(
        parse("(float[1, 8] x, float[4, 8] z) => (float[4, 8] y) { p = MatMul(x, w)  y = Mul(p, z) }", w=random(8, 8))
    )
    assert "turned off" in reasons(product_then("y = Tanh(p)"), disabled_passes=["fuse_elementwise"])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("q = MatMul(x, w2)  y = Mul(p, q)", "fused into that op"),
        ("q = CumSum(p, one)  y = Tanh(q)", "takes no epilogue"),
        ("t = Tanh(x)  y = MatMul(t, w)", "does no maths on this operand"),
        ("y = Identity(x)", "copy to an output"),
        ("y = Concat<axis = 0>(x, p)", "part of a concatenation"),
        ("t0 = Tanh(p) " + " ".join(f"t{i + 1} = Sin(t{i})" for i in range(70)) + " y = Cos(t70)", "64 instructions"),
    ],
)
def test_the_rarer_reasons(body, words):
    weights = {"w": random(8, 8), "w2": random(8, 8, seed=1), "one": np.int64(1)}
    model = parse(f"(float[4, 8] x) => (float[A, B] y) {{ p = MatMul(x, w)  {body} }}", **weights)
    assert words in reasons(model, disabled_passes=["merge_projections"])


def test_the_parts_of_a_decomposed_op_say_so_and_its_neighbours_do_not():
    body = "q = MatMul(x, x)  y = Attention(q, q, q)"
    engine = camshaft.build(parse(f"(double[1, 1, 4, 4] x) => (double[1, 1, 4, 4] y) {{ {body} }}", 23), device="cpu")
    first, *parts = ("part of the op attention" in " ".join(each.declined) for each in camshaft.explain(engine).layers)
    assert not first
    assert parts.count(True) >= 2


def test_the_work_of_a_layer_is_counted():
    (layer,) = camshaft.explain(camshaft.build(product_then("y = Tanh(p)"), tune=False), tune=False).layers
    assert (layer.precision, layer.flops, layer.work_is_known) == ("float32", {"float32": 2 * 4 * 8 * 8}, True)


@pytest.mark.parametrize("name", ["resnet_dynamo.onnx", "bert_dynamo.onnx", "edits_torchscript.onnx", "format1.plan"])
def test_every_layer_of_a_real_graph_is_explained(name):
    opener = camshaft.load if name.endswith(".plan") else camshaft.build
    engine = opener(FIXTURES / name, tune=False, log=lambda *_: None)
    assert len(camshaft.explain(engine, tune=False).layers) == len(engine.layers())


def test_the_page_is_self_contained_and_names_stay_text():
    model = hostile_model()
    page = Parsed(write_page(model, "--against", model))
    assert page.tags.count("script") == 1
    assert not {"img", "link", "iframe"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert f"{HOSTILE}0" in page.text
    assert all(layer.tactic in page.text for layer in camshaft.build(model, tune=False).layers())


def test_a_layer_whose_work_depends_on_data_has_no_floor():
    assert "its work depends on data" in Parsed(write_page(saved(non_zero(), Path("model.onnx")))).text


@pytest.fixture
def browse():
    """Opens a file in Chromium, which must fetch nothing else and report no error."""
    from playwright.sync_api import sync_playwright

    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs Chromium")
    problems = []
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own background requests go nowhere.
        browser = playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        tab = browser.new_page(viewport={"width": 1280, "height": 720}, offline=True)
        tab.set_default_timeout(120_000)
        tab.on("pageerror", problems.append)
        tab.on("console", lambda message: problems.append(message.text))
        tab.on("request", lambda request: request.url.endswith("/page.html") or problems.append(request.url))
        yield lambda page: tab.goto(page.resolve().as_uri()) and tab
    assert not problems


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet_dynamo.onnx", "bert_dynamo.onnx"])
def test_the_picture_can_be_panned_and_searched(browse, name):
    layers = camshaft.build(FIXTURES / name, tune=False).layers()
    tab = browse(write_page(FIXTURES / name))
    boxes = tab.locator(".graph [data-to]")
    assert boxes.count() == len(layers)

    before = boxes.first.bounding_box()
    tab.mouse.move(30, 500)
    tab.mouse.down()
    tab.mouse.move(70, 440, steps=4)
    tab.mouse.up()
    after = boxes.first.bounding_box()
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((40, -60), abs=1)

    nodes = {node.name for node in onnx.load(FIXTURES / name).graph.node}
    sought = max(nodes & set(layers[-1].sources), key=len)
    tab.fill("#search", sought)
    assert 0 < tab.locator(".graph .found").count() < len(layers)
    assert 0 < tab.locator(".graph g.chosen").bounding_box()["y"] < 720
    details = tab.locator(".details section:visible").inner_text()
    assert all(word in details for word in (sought, "Precision", "Tactic", "Time", "its floor"))


@pytest.mark.full
def test_two_plans_are_compared_in_the_browser(browse):
    model = hostile_model()
    camshaft.build(model, tune=False).save("fused.plan")
    apart = camshaft.build(model, tune=False, disabled_passes=["fuse_elementwise"])
    apart.save("apart.plan")
    tab = browse(write_page("fused.plan", "--against", "apart.plan"))
    assert tab.title() == "fused.plan and apart.plan"
    assert HOSTILE in tab.locator("#comparison").inner_text()
    links = tab.locator('#comparison [data-to^="1-"]')
    assert links.count() == len(apart.layers())
    links.first.click()
    assert "turned off" in tab.locator("#plan-1 .details").text_content()
    assert tab.locator("#plan-1 .details section:visible").count() == 1
