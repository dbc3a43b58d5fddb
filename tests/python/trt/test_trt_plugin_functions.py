"""Plugins that are defined with `tensorrt.plugin`, and the resources that plugins share."""

import numpy as np
import numpy.typing as npt
import pytest

from camshaft import trt
from camshaft.trt import plugin as trtp
from support import parse, random
from support.trt import Borrowed, Job, run

X = random(2, 3)


def elements(tensor):
    return Borrowed(tensor.data_ptr, trt.nptype(tensor.dtype), tensor.numel())


@trtp.register("tests::pad")
def describe_pad(x: trtp.TensorDesc, pads: npt.NDArray[np.int32], mode: str, gain: float) -> trtp.TensorDesc:
    y = x.like()
    y.shape_expr[x.ndim - 1] += int(pads[0] + pads[1])
    return y


@trtp.impl("tests::pad")
def pad(x: trtp.Tensor, pads: npt.NDArray[np.int32], mode: str, gain: float, outputs: tuple[trtp.Tensor], stream: int):
    elements(outputs[0]).write(gain * np.pad(elements(x).read().reshape(x.shape), [(0, 0), pads], mode).ravel())


@trtp.register("tests::positives")
def describe_positives(x: trtp.TensorDesc) -> tuple[trtp.TensorDesc, trtp.TensorDesc]:
    count = trtp.size_tensor(trtp.cdiv(x.shape_expr.numel(), 2), x.shape_expr.numel())
    return trtp.from_shape_expr((count.expr(),), x.dtype), count


@trtp.autotune("tests::positives")
def tune_positives(x: trtp.TensorDesc, outputs: tuple[trtp.TensorDesc]) -> list[trtp.AutoTuneCombination]:
    return [trtp.AutoTuneCombination("FP16|BF16, FP16|BF16, INT32", "LINEAR", [7])]


@trtp.impl("tests::positives")
def positives(x: trtp.Tensor, outputs: tuple[trtp.Tensor], stream: int, tactic: int):
    values = elements(x).read()
    assert (values.dtype, tactic) == (np.float16, 7)
    elements(outputs[0]).write(np.resize(values[values > 0], values.size))
    elements(outputs[1]).write([int((values > 0).sum())])


@pytest.mark.parametrize("is_parsed", [False, True])
def test_attributes_and_shapes_survive_a_plan(is_parsed):
    job = Job()
    if is_parsed:
        node = 'pad<plugin_namespace = "tests", pads = [1, 2], mode = "wrap", gain = 2.0>(x0)'
        assert job.parse(parse(f"(float[2, N] x0) => (float[2, M] y) {{ y = {node} }}")), job.log.errors
    else:
        made = trtp.op.tests.pad(job.input(X, (2, -1)), pads=trt.int32([1, 2]), mode="wrap", gain=2.0)
        job.network.mark_output(job.network.add_plugin(made).get_output(0))
    job.profile("x0", (2, 1), (2, 2), (2, 9))
    np.testing.assert_array_equal(run(job.engine(), X)[0], 2 * np.pad(X, [(0, 0), (1, 2)], "wrap"))


def test_a_size_tensor_with_tuned_types_and_a_tactic():
    job = Job()
    job.network.mark_output(job.network.add_plugin(trtp.op.tests.positives(job.input(X))).get_output(0))
    np.testing.assert_array_equal(run(job.engine(), X)[0], X[X > 0].astype(np.float16))


def test_mistakes_are_named():
    job = Job()
    with pytest.raises(ValueError, match="gain"):
        trtp.op.tests.pad(job.input(X))
    with pytest.raises(ValueError, match="already registered"):
        trtp.register("tests::pad")(describe_pad)
    with pytest.raises(NotImplementedError, match="aot"):
        job.network.add_plugin(trtp.op.tests.positives(job.input(X)), aot=True)


def test_a_resource_is_cloned_once_and_released_by_its_last_user():
    released = []

    class Table(trt.IPluginResource):
        def clone(self):
            return Table()

        def release(self):
            released.append(self)

    registry = trt.get_plugin_registry()
    shared = registry.acquire_plugin_resource("table", Table())
    assert registry.acquire_plugin_resource("table", Table()) is shared
    registry.release_plugin_resource("table")
    assert not released
    registry.release_plugin_resource("table")
    assert released == [shared]
