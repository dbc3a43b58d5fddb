#!/usr/bin/env python3
"""Compares the CUDA sources that two commits generate for every tactic of the C++ test cases.

It needs no GPU and compiles no kernel. The exit status is 1 if the sources differ.
"""

import argparse
import difflib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "build/kernel-sources"
# The test programs whose cases are aimed at the GPU's kernels.
PROGRAMS = ["test_ops", "test_fused", "test_wgmma", "test_decode"]
COMMENT_OR_INCLUDE = re.compile(r"//[^\n]*|/\*.*?\*/|^#include[^\n]*", re.DOTALL | re.MULTILINE)
NAME = re.compile(r"\b[A-Za-z_]\w*")

Files = dict[str, str]


def output_of(*command: str | Path, cwd: Path = ROOT, **environment: str) -> bytes:
    result = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{(result.stdout + result.stderr).decode()[-4000:]}")
    return result.stdout


def write_sources(checkout: Path, folder: Path) -> None:
    if not (checkout / "tests/cpp/support/kernel_sources.cpp").exists():
        sys.exit("that commit is older than this script, and its tests cannot write their sources")
    if not (checkout / "build/build.ninja").exists():
        output_of("cmake", "--preset", "dev", cwd=checkout)
    jobs = str(len(os.sched_getaffinity(0)))
    output_of("cmake", "--build", "build", "--parallel", jobs, "--target", *PROGRAMS, cwd=checkout)
    unfinished = folder.with_suffix(".unfinished")
    for stale in folder, unfinished:
        shutil.rmtree(stale, ignore_errors=True)
    for program in PROGRAMS:
        output_of(
            checkout / "build/tests/cpp" / program,
            "--gtest_filter=-*Compile*",
            CAMSHAFT_TEST_SOURCES=str(unfinished),
            CAMSHAFT_CUDA_LIBRARIES="none",
            CUDA_VISIBLE_DEVICES="",
        )
    unfinished.rename(folder)


def sources_of(commit: str | None) -> Files:
    """The working tree's without a commit. A commit is built once, in a folder of its own, through ccache."""
    if commit is None:
        folder = SOURCES / "working-tree"
        write_sources(ROOT, folder)
    else:
        folder = SOURCES / output_of("git", "rev-parse", "--verify", f"{commit}^{{commit}}").decode().strip()
    if not folder.exists():
        with tempfile.TemporaryDirectory() as checkout:
            archive = output_of("git", "archive", folder.name)
            subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
            write_sources(Path(checkout), folder)
    return {str(path.relative_to(folder)): path.read_text() for path in sorted(folder.rglob("*")) if path.is_file()}


def shape_of(text: str) -> str:
    """What is left of a source without its comments, includes, names and spacing."""
    return "".join(NAME.sub("$", COMMENT_OR_INCLUDE.sub("", text)).split())


def names_in(text: str) -> list[str]:
    return NAME.findall(COMMENT_OR_INCLUDE.sub("", text))


def follow_moved_headers(old: Files, new: Files) -> Files:
    """`old`, with each header that has moved under its new path."""
    added = [path for path in new if path.startswith("headers/") and path not in old]
    added_by_shape = {shape_of(new[path]): path for path in added}
    gone = [path for path in old if path.startswith("headers/") and path not in new]
    moves = {path: added_by_shape.get(shape_of(old[path]), path) for path in gone}
    return {moves.get(path, path): text for path, text in old.items()}


def renames_between(old: str, new: str) -> set[tuple[str, str]] | None:
    """The names that differ, or None if anything else does."""
    if shape_of(old) != shape_of(new):
        return None
    return {(before, after) for before, after in zip(names_in(old), names_in(new), strict=True) if before != after}


def changed_lines(old: str, new: str) -> str:
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm="")
    return "\n".join(line for line in list(lines)[2:] if not line.startswith("@@"))


def compare(old: Files, new: Files, ignore_names: bool, most_shown: int) -> bool:
    """Prints the differences, and returns whether there are none."""
    if ignore_names:
        old = follow_moved_headers(old, new)
    renames: Counter[tuple[str, str]] = Counter()
    paths_by_change: defaultdict[str, list[str]] = defaultdict(list)
    for path in sorted(old.keys() | new.keys()):
        if path not in old or path not in new:
            paths_by_change["is gone" if path in old else "is new"].append(path)
        elif old[path] == new[path]:
            continue
        elif ignore_names and (found := renames_between(old[path], new[path])) is not None:
            renames.update(found)
        else:
            paths_by_change["differs:\n" + changed_lines(old[path], new[path])].append(path)

    # A call to another function looks like a rename too, so each is shown for review.
    for (before, after), count in sorted(renames.items()):
        print(f"{before} became {after} in {count} files")
    for change, paths in sorted(paths_by_change.items(), key=lambda item: -len(item[1]))[:most_shown]:
        others = f" (and {len(paths) - 1} more)" if len(paths) > 1 else ""
        print(f"\n{paths[0]}{others} {change}")
    differing = sum(map(len, paths_by_change.values()))
    print(f"\n{differing} of {len(old.keys() | new.keys())} files differ, in {len(paths_by_change)} ways.")
    return differing == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The sources are kept in {SOURCES}.")
    parser.add_argument("old", nargs="?", default="HEAD", help="a commit (default: HEAD)")
    parser.add_argument("new", nargs="?", help="a commit (default: the working tree)")
    parser.add_argument(
        "--ignore-names", action="store_true", help="pass over comments, includes and spacing, and only list renames"
    )
    parser.add_argument("--show", type=int, default=10, metavar="N", help="print the N commonest changes (default: 10)")
    arguments = parser.parse_args()
    return (
        0
        if compare(sources_of(arguments.old), sources_of(arguments.new), arguments.ignore_names, arguments.show)
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
