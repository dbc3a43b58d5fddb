"""On random graphs with one huge input value, FP16 gives FP32's answer or says that it overflowed."""

import numpy as np
import onnxruntime
import pytest

import camshaft
from support import parse

WIDTH = 16
STEPS = [
    "MatMul({a}, plain)",
    "MatMul({a}, small)",
    "MatMul({a}, positive)",
    "Add({a}, {b})",
    "Sub({a}, {b})",
    "Max({a}, {b})",
    "Min({a}, {b})",
    "Mul({a}, half)",
    "Neg({a})",
    "Abs({a})",
    "Relu({a})",
    "LeakyRelu({a})",
    "Elu({a})",
    "Softsign({a})",
    "Sigmoid({a})",
    "Tanh({a})",
    "HardSigmoid({a})",
    "HardSwish({a})",
    "Softmax({a})",
    "LayerNormalization({a}, ones)",
]


def random_model(rng):
    lines, values = ["v0 = MatMul(x, small)"], ["v0"]
    for i in range(1, rng.integers(2, 7)):
        lines.append(f"v{i} = " + rng.choice(STEPS).format(a=values[-1], b=rng.choice(values)))
        values.append(f"v{i}")
    plain = rng.standard_normal((WIDTH, WIDTH), np.float32) / 4
    weights = {"plain": plain, "small": plain.T / 10_000, "positive": np.abs(plain) / 4}
    weights |= {"half": np.array(0.5, np.float32), "ones": np.ones(WIDTH, np.float32)}
    body = "  ".join([*lines, f"y = Identity({values[-1]})"])
    used = {name: array for name, array in weights.items() if name in body}
    return parse(f"(float[3, {WIDTH}] x) => (float[3, {WIDTH}] y) {{ {body} }}", **used)


@pytest.mark.parametrize("seed", range(40))
def test_an_answer_is_right_or_refused(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    context = camshaft.build(model, precision="fp16", tune=False).context()
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for outlier in (60_000, 100_000, -100_000):
        x = rng.standard_normal((3, WIDTH), np.float32) * 1000
        x[1, rng.integers(WIDTH)] = outlier
        try:
            y = context.run({"x": x})["y"]
        except camshaft.Error as error:
            assert abs(outlier) > 65504, error
            assert 'input "x"' in str(error)
        else:
            np.testing.assert_allclose(y, session.run(None, {"x": x})[0], rtol=0.1, atol=0.1)
