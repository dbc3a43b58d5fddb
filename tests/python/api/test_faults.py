"""Files of the wrong kind, failed saves, bad caches and exhausted memory. Nothing crashes, hangs or is lost."""

import io
import os
import shutil
import signal
import struct
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import numpy as np
import pytest

import camshaft
from support import call, gated_conv, needs_gpu, parse, python, random, refusal, relu, saved

X = {"x": random(2, 3, 16, 16)}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    folder = tmp_path / "dossier à part"
    folder.mkdir()
    monkeypatch.chdir(folder)
    saved(gated_conv(), Path("le modèle.onnx"))


def script(code, *arguments, **settings):
    return python("-c", textwrap.dedent(code), *arguments, timeout=300, **settings).stdout


def checkpoint():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02}q\x00.")
    return content.getvalue()


@pytest.mark.parametrize("reader", [camshaft.build, camshaft.load])
@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html>\r\n<title>404</title>", "HTML"),
        (checkpoint(), "PyTorch checkpoint"),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19." + bytes(64), "PyTorch checkpoint"),
        (b"ftrt" + bytes(4) + struct.pack("<Q", 239) + bytes(64), "TensorRT plan"),
        (b"ptrt" + bytes(76), "TensorRT plan"),
    ],
    ids=["lfs", "html", "torch", "old torch", "tensorrt", "old tensorrt"],
)
def test_a_file_of_another_kind_is_named(reader, content, name):
    Path("download").write_bytes(content)
    with refusal("download", name):
        reader("download")
    with refusal(name):
        reader(content)


def test_a_plan_from_a_newer_release_is_named():
    plan = bytearray(camshaft.build(relu(), tune=False).serialize())
    plan[8:16] = struct.pack("<Q", 99)
    with refusal("newer", "format 99"):
        camshaft.load(plan)


SAVES = {
    "plan": ["build", "le modèle.onnx", "--no-tune", "-o", "old.plan"],
    "outputs": ["run", "le modèle.onnx", "--no-tune", "-i", "x.npy", "-o", "old.npz"],
    "page": ["check", "le modèle.onnx", "--no-tune", "--html", "old.html"],
}


@pytest.mark.parametrize("killed", [False, True], ids=["no room", "killed"])
@pytest.mark.parametrize("arguments", SAVES.values(), ids=SAVES)
def test_a_failed_save_leaves_the_old_file_whole(arguments, killed):
    """Past a limit on file size a write fails part way, as on a full disk, or by default it kills the writer."""
    np.save("x.npy", X["x"])
    old = Path(arguments[-1])
    old.write_bytes(b"the old one")
    before = set(os.listdir())
    code = f"""
        import resource, signal, camshaft.cli
        signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        camshaft.cli.main()
    """
    environment = os.environ | {"CAMSHAFT_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1", "CUDA_CACHE_DISABLE": "1"}
    result = python("-c", textwrap.dedent(code), *arguments, status=-signal.SIGXFSZ if killed else 1, env=environment)
    assert killed or f'cannot write "{old.resolve()}": File too large' in result.stderr
    assert old.read_bytes() == b"the old one"
    left = set(os.listdir()) - before
    # Where the file system cannot make a file without a name, a kill leaves the draft.
    assert not left or (killed and all(name.startswith(".camshaft-") for name in left))


def in_own_mounts(command):
    """Runs shell commands with a small disk at ./disk that no other process sees."""
    Path("disk").mkdir()
    prefix = ["unshare", "--mount", "--map-root-user", "sh", "-ec"]
    mount = "mount -t tmpfs -o size=256k none disk"
    if not shutil.which("unshare") or subprocess.run([*prefix, mount], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    return call(*prefix, f'{mount}; camshaft() {{ "$0" -m camshaft "$@"; }}; {command}', sys.executable)


def test_a_full_disk_leaves_the_old_plan_whole():
    saved(parse("(float[N, 512] x) => (float[N, 512] y) { y = MatMul(x, w) }", w=random(512, 512)), Path("large.onnx"))
    printed = in_own_mounts(
        "printf old > disk/a.plan; ! camshaft build large.onnx --no-tune -o disk/a.plan; ls -A disk; cat disk/a.plan"
    )
    assert "No space left on device" in printed.stderr
    assert printed.stdout == "a.plan\nold"


def test_a_read_only_cache_is_passed_over():
    command = "mount -o remount,ro disk; CAMSHAFT_CACHE_DIR=disk camshaft build le*.onnx -o a.plan; ls -A disk"
    assert in_own_mounts(command).stderr == ""
    assert camshaft.load("a.plan").run(X)["y"].shape == (2, 8, 16, 16)


@pytest.mark.parametrize("damage", ["emptied", "cut", "flipped", "a folder"])
def test_a_damaged_cache_is_passed_over(damage):
    expected = camshaft.build(gated_conv(), cache_dir="cache").run(X)["y"]
    entries = [path for path in Path("cache").rglob("*") if path.is_file()]
    assert entries
    for path in entries:
        content = path.read_bytes()
        path.unlink()
        if damage == "a folder":
            path.mkdir()
        else:
            flipped = content[:-1] + bytes([content[-1] ^ 1])
            path.write_bytes({"emptied": b"", "cut": content[:-3], "flipped": flipped}[damage])
    np.testing.assert_allclose(camshaft.build(gated_conv(), cache_dir="cache").run(X)["y"], expected, atol=1e-4)


def test_a_cache_that_is_a_file_is_passed_over():
    Path("cache").write_text("mine")
    assert camshaft.build(gated_conv(), cache_dir="cache").run(X)["y"].shape == (2, 8, 16, 16)
    assert Path("cache").read_text() == "mine"


def test_builds_running_at_once_share_a_cache():
    code = (
        "import sys, camshaft; print(flush=True); input(); camshaft.build(sys.argv[1], cache_dir='c').save(sys.argv[2])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    builds = [subprocess.Popen([sys.executable, "-c", code, "le modèle.onnx", f"{i}.plan"], **pipes) for i in range(4)]
    for build in builds:
        build.stdout.readline()
    for build in builds:
        os.write(build.stdin.fileno(), b"\n")
    for build in builds:
        build.communicate(timeout=300)
        assert build.returncode == 0
    entries = {path: path.stat().st_ino for path in Path("c").rglob("*")}
    assert entries and not any(path.name.startswith(".") for path in entries)
    expected = camshaft.build(gated_conv(), cache_dir="c").run(X)["y"]
    assert {path: path.stat().st_ino for path in entries} == entries, "a later build found an entry unusable"
    for i in range(4):
        np.testing.assert_allclose(camshaft.load(f"{i}.plan").run(X)["y"], expected, atol=1e-4)


def outer_products():
    """The first needs N^2 elements for its output, and the second for a temporary."""
    body = "t = Transpose(x)  p = MatMul(x, t)"
    return {
        "output": parse(f"(float[N, 1] x) => (float[N, N] p) {{ {body} }}"),
        "temporary": parse(f"(float[N, 1] x) => (float[N, 1] y) {{ {body}  q = Relu(p)  y = MatMul(q, x) }}"),
    }


@pytest.mark.parametrize("where", ["output", "temporary"])
def test_running_out_of_host_memory_leaves_the_process_usable(where):
    saved(outer_products()[where], Path("outer.onnx"))
    code = """
        import resource, numpy as np, camshaft
        engine = camshaft.build("outer.onnx", device="cpu", tune=False, threads=2)
        context, small = engine.context(), {"x": np.ones((3, 1), np.float32)}
        before = str(context.run(small))
        held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held + (1 << 30),) * 2)
        for run in (engine.run, context.run) * 2:
            try:
                run({"x": np.ones((50_000, 1), np.float32)})
            except camshaft.Error as error:
                print(error)
            assert str(run(small)) == before
        assert str(camshaft.build("outer.onnx", device="cpu", threads=2).run(small)) == before
    """
    lines = script(code).splitlines()
    assert len(lines) == 4
    assert all("out of host memory" in line for line in lines)


def test_a_build_that_runs_out_of_host_memory_leaves_the_process_usable():
    saved(outer_products()["temporary"], Path("outer.onnx"))
    code = """
        import resource, numpy as np, camshaft
        held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held + (1 << 30),) * 2)
        try:
            camshaft.build("outer.onnx", device="cpu", threads=2, shapes={"x": (50_000, 1)}, cache_dir="").run(
                {"x": np.ones((50_000, 1), np.float32)})
        except camshaft.Error as error:
            print(error)
        print(camshaft.build("outer.onnx", device="cpu", threads=2).run({"x": np.ones((3, 1), np.float32)})["y"].sum())
    """
    error, total = script(code).splitlines()
    assert "out of host memory" in error
    assert total == "9.0"


@needs_gpu
def test_running_out_of_gpu_memory_leaves_the_process_usable():
    model = outer_products()["temporary"]
    engine = camshaft.build(model, device="cuda", tune=False)
    side = int(engine.device.memory_bytes**0.5)  # Four times the GPU, so it is refused without taking any.
    small, large = ({"x": np.ones((n, 1), np.float32)} for n in (3, side))
    for run in (engine.run, engine.context().run) * 2:
        assert run(small)["y"].sum() == 9
        with refusal("cuda:0", "out of memory", "MiB are free"):
            run(large)
        assert run(small)["y"].sum() == 9
    with refusal("out of", "memory"):
        camshaft.build(model, device="cuda", shapes={"x": (side, 1)}, tune=False).run(large)
    assert camshaft.build(model, device="cuda", tune=False).run(small)["y"].sum() == 9


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("int cuDriverGetVersion(int* v) { *v = 11080; return 0; }", "supports CUDA 11.8, and 12.0 is needed; install"),
        ("int cuDriverGetVersion(int* v) { return 34; }", "the toolkit's stub"),
    ],
    ids=["old", "stub"],
)
def test_a_useless_driver_is_explained_and_auto_says_why_it_chose_the_cpu(source, words):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    call("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", "libcuda.so.1", input=source)
    environment = {name: value for name, value in os.environ.items() if name != "CAMSHAFT_DEVICE"}
    environment["LD_LIBRARY_PATH"] = os.getcwd()
    build = ("-m", "camshaft", "build", "le modèle.onnx", "--no-tune")
    assert words in python(*build, "--device", "cuda", env=environment, status=1).stderr
    chosen = python(*build, "--verbose", env=environment)
    assert "on cpu" in chosen.stdout
    assert words in chosen.stderr


@needs_gpu
def test_a_missing_nvrtc_says_what_to_install():
    environment = os.environ | {"CAMSHAFT_NVRTC": os.getcwd(), "CAMSHAFT_CACHE_DIR": ""}
    printed = python("-m", "camshaft", "build", "le modèle.onnx", "--device", "cuda", env=environment, status=1).stderr
    assert "NVRTC" in printed and "install" in printed
