"""Each limit that the manual states holds exactly: at the limit a model builds, and one past it is refused."""

import numpy as np
import onnx
import pytest

import camshaft
from support import parse, refusal


def nodes(count):
    """All but one are unused, so that the model at the limit is quick to build."""
    model = parse("(float[1] x) => (float[1] y) { y = Relu(x) }")
    model.graph.node.extend([onnx.NodeProto(op_type="Relu")] * (count - 1))
    return model


def nesting(depth):
    functions = " ".join(
        f'<domain: "f", opset_import: ["": 21, "f": 1]> f{i} (a) => (b) {{ b = {f"f.f{i - 1}" if i else "Relu"}(a) }}'
        for i in range(depth)
    )
    header = '<ir_version: 10, opset_import: ["": 21, "f": 1]>'
    return onnx.parser.parse_model(f"{header} g (float[2] x) => (float[2] y) {{ y = f.f{depth - 1}(x) }} {functions}")


def rank(count):
    kind = f"float[{', '.join('1' * count)}]"
    return parse(f"({kind} x) => ({kind} y) {{ y = Relu(x) }}")


def pool(attributes):
    return parse(f"(float[1, 1, L] x) => (float[1, 1, M] y) {{ y = MaxPool<{attributes}>(x) }}")


def sequence(length):
    text = f"(float[{length}] x) => (int64 y) {{ s = SplitToSequence(x)  y = SequenceLength(s) }}"
    return parse(text)


def elements(count):
    text = "(float[1] x) => (float[A] y) { e = Expand(x, s)  t = Shape(e)  y = Cast<to = 1>(t) }"
    return parse(text, s=np.array([2**28, count - 2**56 + 2**28]))


LIMITS = {
    "nodes": (nodes, 500_000),
    "nesting": (nesting, 32),
    "rank": (rank, 12),
    "sequence": (sequence, 65_536),
    "elements": (elements, 2**56),
    "stride": (lambda n: pool(f"kernel_shape = [1], strides = [{n}]"), 2**31 - 1),
    "dilation": (lambda n: pool(f"kernel_shape = [1], dilations = [{n}]"), 2**31 - 1),
    "window": (lambda n: pool(f"kernel_shape = [{n}]"), 2**24),
}


@pytest.mark.parametrize(("model", "most"), LIMITS.values(), ids=LIMITS)
def test_a_limit_is_as_stated(model, most):
    assert camshaft.build(model(most), device="reference").outputs
    with refusal():
        camshaft.build(model(most + 1), device="reference")


def test_a_dynamic_size_is_below_two_to_the_fortieth():
    model = parse("(float[N] x) => (float[N] y) { y = Relu(x) }")
    assert camshaft.build(model, device="reference", shapes={"x": [(1,), (1,), (2**40 - 1,)]}).outputs
    with refusal('"x"'):
        camshaft.build(model, device="reference", shapes={"x": [(1,), (1,), (2**40,)]})
