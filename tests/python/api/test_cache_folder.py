"""The cache folder keeps to its size, and only ever deletes its own entries."""

import os

import pytest

import camshaft
from support import parse, random, refusal


def build(folder, width):
    model = parse(f"(float[64, {width}] x) => (float[64, 64] y) {{ y = MatMul(x, w) }}", w=random(width, 64))
    camshaft.build(model, device="cpu", cache_dir=folder)


def old_file(path, age_s, start=b"camshaft-cache 1 "):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(start.ljust(200_000, b"x"))
    os.utime(path, (1e9 - age_s,) * 2)
    return path


@pytest.fixture(autouse=True)
def _one_megabyte(monkeypatch):
    monkeypatch.setenv("CAMSHAFT_CACHE_MB", "1")


def test_the_least_recently_used_entries_go_first(tmp_path):
    build(tmp_path, 64)
    used_again = list(tmp_path.glob("timings/*"))
    for path in used_again:
        os.utime(path, (1, 1))
    entries = [old_file(tmp_path / ("kernels", "timings")[age % 2] / f"{age:032x}", age) for age in range(8)]
    build(tmp_path, 64)
    build(tmp_path, 32)
    assert [path.exists() for path in entries] == [True] * 4 + [False] * 4
    assert used_again and all(path.exists() for path in used_again)
    assert sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 1_000_000


def test_other_files_are_neither_deleted_nor_counted(tmp_path, monkeypatch):
    others = [old_file(tmp_path / "kernels" / f"{i:032x}", 9, b"mine") for i in range(6)]
    others += [old_file(tmp_path / name, 9) for name in ("kernels/copy.bak", "f" * 32, f"mine/{'f' * 32}")]
    others.append(tmp_path / "kernels" / ("e" * 32))
    others[-1].symlink_to(others[-2])
    entry = old_file(tmp_path / "kernels" / ("d" * 32), 0)
    build(tmp_path, 64)
    assert entry.exists()
    monkeypatch.setenv("CAMSHAFT_CACHE_MB", "0")
    build(tmp_path, 32)
    assert not entry.exists() and not list(tmp_path.glob("timings/*"))
    assert all(path.exists() for path in others)


@pytest.mark.parametrize("size", ["1GB", "-1", "0.5"])
def test_a_size_that_is_no_whole_number_is_refused(tmp_path, monkeypatch, size):
    monkeypatch.setenv("CAMSHAFT_CACHE_MB", size)
    with refusal("CAMSHAFT_CACHE_MB", size):
        build(tmp_path, 64)
