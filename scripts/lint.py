#!/usr/bin/env python3
"""Checks formatting, clang-tidy, ruff, mypy and the direction of includes, on FILES or on the whole tree."""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
# Every file of this commit passed clang-tidy. Move it on after a clean run with --all.
TIDY_BASELINE = "12c6af2dd8879f45f12bd5c04004066a92e64ca1"

# What each folder may include, besides itself, the public headers and whatever those folders may.
USES: dict[str, list[str]] = {
    "include": [],
    "python": [],
    "examples": ["compat"],
    "compat": ["src/base"],
    "src/base": [],
    "src/ir": ["src/base"],
    "src/ops": ["src/ir"],
    "src/import": ["src/ops"],
    "src/passes": ["src/ops"],
    "src/runtime": ["src/ops"],
    "src/backends/reference": ["src/runtime"],
    "src/backends/cpu": ["src/runtime"],
    "src/backends/cuda": ["src/runtime"],
    "src/compiler": ["src/passes", "src/runtime"],
    "src/api": ["src/compiler", "src/import", "src/backends/reference", "src/backends/cpu", "src/backends/cuda"],
    "src/c_api": ["src/api"],
    "hosts": [],
}


def run(*command: str | Path) -> bool:
    """Runs a tool, and shows its output only if it fails."""
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(result.stdout, flush=True)
    return result.returncode == 0


def project_files() -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split("\0")
    return [ROOT / name for name in names if (ROOT / name).is_file()]


@functools.cache
def includes(file: Path) -> list[Path]:
    """The project's own headers that a file names."""
    facade = (ROOT / "compat/tensorrt/include", ROOT / "compat/tensorrt/src")
    folders = (file.parent, ROOT / "include", ROOT / "src", ROOT / "src/backends/cuda", ROOT / "tests/cpp", *facade)
    folders += (ROOT / "hosts",)
    found = ([f / name for f in folders if (f / name).is_file()] for name in INCLUDE.findall(file.read_text()))
    return [places[0].resolve() for places in found if places]


@functools.cache
def all_includes(file: Path) -> set[Path]:
    seen, waiting = {file}, [file]
    while waiting:
        fresh = set(includes(waiting.pop())) - seen
        seen |= fresh
        waiting += fresh
    return seen


def layer_of(file: Path) -> str | None:
    return next((folder for folder in USES if file.is_relative_to(ROOT / folder)), None)


def visible_from(layer: str) -> set[str]:
    return {layer, "include"}.union(*(visible_from(used) for used in USES[layer]))


def wrong_includes(files: list[Path]) -> Iterator[str]:
    for file in files:
        name, layer = file.relative_to(ROOT), layer_of(file)
        if layer is None and name.parts[0] == "src":
            yield f"{name}: its folder has no entry in USES, in scripts/lint.py"
        for header in includes(file):
            if layer is not None and layer_of(header) not in visible_from(layer):
                yield f"{name}: {layer} may not include {header.relative_to(ROOT)}"


def check_includes(files: list[Path]) -> bool:
    faults = list(wrong_includes(files))
    for fault in faults:
        print(fault)
    return not faults


def changed_since_baseline(files: list[Path]) -> list[Path]:
    """All of them if the history lacks the baseline, or if the checks have changed."""
    listing = subprocess.run(["git", "ls-tree", "-r", TIDY_BASELINE], cwd=ROOT, capture_output=True, text=True).stdout
    blobs = {ROOT / name: entry.split()[2] for entry, name in (line.split("\t") for line in listing.splitlines())}

    def is_unchanged(file: Path) -> bool:
        data = file.read_bytes()
        return blobs.get(file) == hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()

    if not all(is_unchanged(file) for file in project_files() if file.name == ".clang-tidy"):
        return files
    return [file for file in files if not is_unchanged(file)]


def check_tidy(files: list[Path], everything: bool) -> bool:
    """Runs clang-tidy on the files that have not passed before as they are now, a header through one of its users."""
    database = BUILD / "compile_commands.json"
    if not database.exists():
        print("clang-tidy needs a configured build; run: cmake --preset dev")
        return False
    sources = {Path(entry["file"]).resolve() for entry in json.loads(database.read_text())} & set(project_files())
    passed = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "camshaft-lint"
    passed.mkdir(parents=True, exist_ok=True)
    tool = subprocess.run(["clang-tidy", "--version"], capture_output=True, check=True).stdout.split(b"Host CPU")[0]

    @functools.cache
    def stamp(file: Path) -> Path:
        digest = hashlib.sha256(tool)
        configs = [folder / ".clang-tidy" for folder in file.parents if folder.is_relative_to(ROOT)]
        for part in (file, *filter(Path.exists, configs)):
            digest.update(f"\0{part.relative_to(ROOT)}\0".encode() + part.read_bytes())
        return passed / digest.hexdigest()

    def tidy(source: Path) -> bool:
        marks = [stamp(file) for file in all_includes(source)]
        # Warnings are the compiler's job, and clang does not know all of GCC's options.
        if not run("clang-tidy", "--quiet", "--extra-arg=-w", "--extra-arg=-Qunused-arguments", "-p", BUILD, source):
            return False
        for mark in marks:
            mark.touch()
        return True

    waiting = files if everything else [file for file in changed_since_baseline(files) if not stamp(file).exists()]
    chosen = [file for file in waiting if file in sources]
    for header in sorted(set(waiting) - sources):
        users = [source for source in sorted(sources) if header in all_includes(source)]
        if users and not set(users) & set(chosen):
            chosen.append(min(users, key=lambda source: len(all_includes(source))))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(tidy, chosen)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILES", help="files or folders")
    parser.add_argument("--fix", action="store_true", help="rewrite what the formatters and ruff can mend")
    parser.add_argument("--no-tidy", action="store_true", help="skip clang-tidy, the slow one")
    parser.add_argument("--all", action="store_true", help="run clang-tidy on unchanged files too")
    arguments = parser.parse_args()
    for missing in (path for path in arguments.files if not path.exists()):
        parser.error(f"{missing} does not exist")

    chosen = [path.resolve() for path in arguments.files] or [ROOT]
    files = [file for file in project_files() if any(file.is_relative_to(path) for path in chosen)]
    cpp = [file for file in files if file.suffix in (".h", ".c", ".cpp", ".cu", ".cuh")]
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    module = (sys.executable, "-m")

    results = {}
    if cpp:
        results["clang-format"] = run("clang-format", *(["-i"] if arguments.fix else ["--dry-run", "--Werror"]), *cpp)
        results["includes"] = check_includes(cpp)
    if python:
        results["ruff format"] = run(*module, "ruff", "format", *([] if arguments.fix else ["--diff"]), *python)
        results["ruff check"] = run(*module, "ruff", "check", *(["--fix"] if arguments.fix else []), *python)
    if any(file.is_relative_to(ROOT / "python") for file in python):
        results["mypy"] = run(*module, "mypy")
    if cpp and not arguments.no_tidy:
        results["clang-tidy"] = check_tidy(cpp, arguments.all)
    print(
        "lint:", ", ".join(f"{tool} {'ok' if ok else 'FAILED'}" for tool, ok in results.items()) or "nothing to check"
    )
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
