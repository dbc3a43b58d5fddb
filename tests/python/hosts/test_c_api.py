"""The C API, through programs that a C99 compiler builds."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import camshaft
from camshaft import _libraries
from support import ROOT, call, code_blocks, image_model, needs_gpu, non_zero, parse, relu, saved

LIBRARY = _libraries.core_libraries()[0]


def compile_c(source, program):
    strict = ("-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Werror")
    call("cc", *strict, "-I", ROOT / "include", source, LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}", "-o", program)


def partly_supported():
    body = """a = Relu(x)  b = example.Mystery(a)  turned = Transpose(b)
              text = Cast<to = 8>(turned)  y = Cast<to = 1>(text)  z = ReduceSum<keepdims = 0>(turned, axes)"""
    model = parse(f"(float[N, 3] x, int64[1] axes) => (float[3, N] y, float[M] z) {{ {body} }}")
    model.opset_import.add(domain="example", version=1)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("b", onnx.TensorProto.FLOAT, ["N", 3]))
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    linear = "(float[N, 3] x) => (float[N, 3] y) { p = MatMul(x, w)  y = Relu(p) }"
    total = "(float[2, 3] x, float[2, 3] before) => (float[2, 3] y, float[2, 3] after)"
    models = {
        "model": image_model(),
        "relu": relu(),
        "nonzero": non_zero(),
        "partly": partly_supported(),
        "linear": parse(linear, w=np.eye(3, dtype=np.float32)),
        "total": parse(f"{total} {{ after = Add(before, x)  y = Neg(after) }}"),
    }
    for name, model in models.items():
        saved(model, folder / f"{name}.onnx")
    compile_c(Path(__file__).with_name("c_api_test.c"), folder / "c_api_test")
    return folder


CASES = ["plans", "strides", "streams", "errors", "sized_options", "support", "state"]


@pytest.mark.parametrize("case", [*CASES, pytest.param("allocator", marks=needs_gpu)])
def test_from_c99(folder, case):
    call(folder / "c_api_test", case, cwd=folder)


def test_samples_reach_the_build(folder):
    call(folder / "c_api_test", "samples", cwd=folder)
    engine = camshaft.load(folder / "int8.plan")
    assert engine.precision == "int8" and engine.accuracy["y"] < 0.1


def test_the_manual_s_program(folder):
    (folder / "main.c").write_text(*code_blocks("docs/c.md", "c"))
    compile_c(folder / "main.c", folder / "manual")
    assert call(folder / "manual", cwd=folder).stdout == "y starts with 1\n"


def symbols(library, which):
    return {line.split()[-1] for line in call("nm", "--dynamic", which, library).stdout.splitlines()}


def test_the_library_defines_just_what_the_header_declares():
    declared = set(re.findall(r"\b(camshaft_\w+)\(", (ROOT / "include/camshaft/c_api.h").read_text()))
    assert declared == {name for name in symbols(LIBRARY, "--defined-only") if name.startswith("camshaft_")}


@pytest.mark.parametrize("name", ["libtriton_camshaft.so", "libcamshaft_onnxruntime.so"])
def test_the_plug_ins_use_the_c_api_alone(name):
    ours = {each for each in symbols(_libraries.plug_in(name, "run: make test"), "-u") if "camshaft" in each}
    assert ours and all(each.startswith("camshaft_") for each in ours)
