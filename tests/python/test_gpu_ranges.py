"""Plans for wide ranges of shapes, whose layers change tactics along the way."""

import re

import numpy as np
import pytest

import camshaft
from judges import session
from support import needs_gpu, parse, random, relative_error

pytestmark = needs_gpu


@pytest.mark.parametrize(("optimum", "side"), [(1, "+"), (64, "-")])
def test_stand_ins_are_right_and_are_kept_in_the_plan(optimum, side):
    body = "a = Conv<pads = [1, 1, 1, 1]>(x, u)  b = Relu(a)  c = Conv(b, v)  y = Add(c, x)"
    weights = {"u": random(256, 256, 3, 3) / 48, "v": random(256, 256, 1, 1) / 16}
    model = parse(f"(float[N, 256, 14, 14] x) => (float[N, 256, 14, 14] y) {{ {body} }}", **weights)
    options = {"precision": "fp16", "shapes": {"x": [(n, 256, 14, 14) for n in (1, optimum, 64)]}}
    engine = camshaft.build(model, **options)
    assert re.search(rf" \{side}\d=", engine.tactics)
    assert not engine.notes

    loaded, judge = camshaft.load(engine.serialize()), session(model)
    for rows in (64, 1, 3, 8, 23, 2):
        inputs = {"x": random(rows, 256, 14, 14)}
        y = engine.run(inputs)["y"]
        assert relative_error(y, judge.run(None, inputs)[0]) < 2e-3
        np.testing.assert_array_equal(loaded.run(inputs)["y"], y)
    assert camshaft.build(model, tactics=engine.tactics, **options).serialize() == engine.serialize()
