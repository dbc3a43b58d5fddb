"""Ctrl-C. Each piece of work here would take minutes or never end, so that a missed signal shows as a timeout."""

import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

from support import parse, saved

PATIENCE_S = 20


def endless_loop():
    body = "g (int64 i, bool go, float[1] a) => (bool on, float[1] b) { b = Abs(a)  on = Equal(a, b) }"
    return parse(
        f'(float[1] x) => (float[1] y) {{ y = Loop<body = {body}>("", yes, x) }}',
        yes=np.array(True),
    )


def slow_convolution():
    """Over 2e12 operations, on a few megabytes."""
    text = "(float[1, 16, 700, 700] x) => (float[1, 16, H, W] y) { y = Conv(x, w) }"
    return parse(text, w=np.ones((16, 16, 121, 121), np.float32))


def interrupt(code, *arguments):
    """Sends Ctrl-C a moment after the code prints a line. It gives the exit status and the rest that was printed."""
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    program = [sys.executable, "-u", "-c", heed + textwrap.dedent(code), *map(str, arguments)]
    with subprocess.Popen(program, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            return process.wait(PATIENCE_S), process.stdout.read()
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("model", "work"),
    [
        (endless_loop, "engine.run(inputs)"),
        (endless_loop, "engine.context().time(inputs)"),
        (slow_convolution, "engine.run(inputs)"),
        (slow_convolution, "camshaft.check(engine, inputs)"),
        (slow_convolution, "camshaft.build(sys.argv[1], device='cpu', threads=2, cache_dir='')"),
    ],
)
def test_python_gets_a_keyboard_interrupt(tmp_path, model, work):
    code = f"""
        import sys, camshaft, numpy
        engine = camshaft.build(sys.argv[1], device="cpu", threads=2, tune=False)
        inputs = {{"x": numpy.ones(engine.inputs[0].shape, "float32")}}
        print("ready")
        try:
            {work}
        except KeyboardInterrupt:
            print("stopped")
    """
    assert interrupt(code, saved(model(), tmp_path / "m.onnx")) == (0, "stopped\n")


def test_a_context_still_works_afterwards(tmp_path):
    code = """
        import sys, camshaft, numpy
        context = camshaft.build(sys.argv[1], tune=False).context()
        print("ready")
        try:
            context.run({"x": numpy.float32([1])})
        except KeyboardInterrupt:
            print(context.run({"x": numpy.float32([-3])})["y"])
    """
    assert interrupt(code, saved(endless_loop(), tmp_path / "m.onnx")) == (0, "[3.]\n")


def test_the_command_stops_quietly_in_an_endless_loop(tmp_path):
    np.save(tmp_path / "x.npy", np.float32([1]))
    code = "import camshaft.cli.commands; print('ready'); camshaft.cli.main()"
    model = saved(endless_loop(), tmp_path / "m.onnx")
    assert interrupt(code, "run", model, "-i", tmp_path / "x.npy") == (130, "")


@pytest.mark.parametrize("stall", ["time.sleep(600)", "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)"])
def test_the_command_stops_quietly_at_start_up_even_in_work_that_ignores_signals(stall):
    code = f"""
        import hashlib, runpy, sys, time

        def stall_at_numpy(event, arguments):
            if event == "import" and arguments[0] == "numpy":
                print("ready")
                {stall}

        sys.addaudithook(stall_at_numpy)
        runpy.run_module("camshaft", run_name="__main__")
    """
    assert interrupt(code, "devices") == (130, "")
