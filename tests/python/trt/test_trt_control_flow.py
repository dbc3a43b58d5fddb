"""Loops, conditionals and assertions of the TensorRT interface."""

import numpy as np
import pytest

from camshaft import trt
from support import random
from support.trt import Job, fed, run

X = random(3, 4)
Op, Output = trt.ElementWiseOperation, trt.LoopOutput


def apply(job, a, op, b):
    return job.network.add_elementwise(a, b, op).get_output(0)


def test_a_counted_loop_iterates_carries_and_stacks():
    job = Job()
    loop, count = job.network.add_loop(), job.constant(trt.int32(4))
    loop.add_trip_limit(count, trt.TripLimit.COUNT)
    column = loop.add_iterator(job.input(X), axis=1, reverse=True).get_output(0)
    assert column.shape == (3,)
    total = loop.add_recurrence(job.constant(np.zeros(3, np.float32)))
    following = apply(job, total.get_output(0), Op.SUM, column)
    total.set_input(1, following)
    stacked = loop.add_loop_output(following, Output.REVERSE, axis=1)
    stacked.set_input(1, count)
    assert stacked.get_output(0).shape == (3, 4)
    last, sums = run(job.engine(loop.add_loop_output(total.get_output(0), Output.LAST_VALUE), stacked), X)
    np.testing.assert_allclose(last, X.sum(1), atol=1e-6)
    np.testing.assert_allclose(sums, X[:, ::-1].cumsum(1)[:, ::-1], atol=1e-6)
    job.network.mark_output(following)
    assert job.plan() is None
    job.log.has_error("outside its loop")


@pytest.mark.parametrize(("start", "end", "count"), [(0, 0, 0), (6, 1, 8), (27, 1, 111)])
def test_a_conditional_inside_a_while_loop_counts_collatz_steps(start, end, count):
    job = Job()
    one, two, three = (job.constant(trt.int32(n)) for n in (1, 2, 3))
    loop, choice = job.network.add_loop(), job.network.add_if_conditional()
    value, steps = loop.add_recurrence(job.input(trt.int32(start))), loop.add_recurrence(job.constant(trt.int32(0)))
    n = value.get_output(0)
    loop.add_trip_limit(apply(job, n, Op.GREATER, one), trt.TripLimit.WHILE)
    half = apply(job, n, Op.FLOOR_DIV, two)
    choice.set_condition(apply(job, apply(job, half, Op.PROD, two), Op.EQUAL, n))
    tripled = apply(job, apply(job, choice.add_input(n).get_output(0), Op.PROD, three), Op.SUM, one)
    value.set_input(1, choice.add_output(half, tripled).get_output(0))
    steps.set_input(1, apply(job, steps.get_output(0), Op.SUM, one))
    engine = job.engine(*(loop.add_loop_output(r.get_output(0), Output.LAST_VALUE) for r in (value, steps)))
    assert run(engine, trt.int32(start)) == [end, count]


def test_a_loops_shapes_follow_from_its_inputs_and_its_trip_count():
    job = Job()
    start, step, count = job.input(X, (-1, 4)), job.input(X, (-1, 4)), job.input(trt.int32(0))
    loop = job.network.add_loop()
    loop.add_trip_limit(count, trt.TripLimit.COUNT)
    total = loop.add_recurrence(start)
    total.set_input(1, apply(job, total.get_output(0), Op.SUM, step))
    assert count.is_shape_tensor
    profile = job.builder.create_optimization_profile()
    for name in "x0", "x1":
        profile.set_shape(name, (1, 4), (2, 4), (8, 4))
    profile.set_shape_input("x2", [1], [2], [9])
    job.config.add_optimization_profile(profile)
    stacked = fed(loop.add_loop_output(total.get_output(0), Output.CONCATENATE), in1=count)
    engine = job.engine(loop.add_loop_output(total.get_output(0), Output.LAST_VALUE), stacked)
    context, trips = engine.create_execution_context(), trt.int32(5)
    np.testing.assert_allclose(run(engine, X, X, trips, context=context)[0], 6 * X, rtol=1e-6)
    assert [context.get_tensor_shape(name) for name in list(engine)[3:]] == [(3, 4), (5, 3, 4)]


def test_an_assertion_on_shapes_is_checked_on_each_run():
    job = Job()
    x = job.input(X, (-1, 4))
    small = apply(job, job.network.add_shape(x).get_output(0), Op.LESS, job.constant(trt.int64([3, 9])))
    job.network.add_assertion(small, "too many rows")
    job.profile("x0", (1, 4), (2, 4), (3, 4))
    context = job.engine(job.network.add_identity(x)).create_execution_context()
    np.testing.assert_array_equal(run(context.engine, X[:2], context=context)[0], X[:2])
    assert context.set_input_shape("x0", X.shape)
    assert not context.execute_async_v3(0)
    job.log.has_error("too many rows")


def test_setting_what_does_not_exist_is_never_silent():
    job = Job()
    with pytest.raises(AttributeError):
        job.network.add_softmax(job.input(X)).axis = 1
    with pytest.warns(UserWarning, match="workspace_limit"):
        job.config.workspace_limit = 1
