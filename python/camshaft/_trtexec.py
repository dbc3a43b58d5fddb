"""Puts the native camshaft-trtexec on the path: a wheel can install only Python commands there."""

import os
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).resolve().parent
    for program in (package / "bin/camshaft-trtexec", package.parents[1] / "build/camshaft-trtexec"):
        if program.exists():
            os.execv(program, ["camshaft-trtexec", *sys.argv[1:]])
    sys.exit("camshaft-trtexec has not been built; run: make build")
