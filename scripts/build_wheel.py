#!/usr/bin/env python3
"""Builds a manylinux wheel into FOLDER, with the shared libraries that it needs inside it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main(folder: str) -> None:
    # auditwheel looks for patchelf on the path.
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as plain:
        pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", plain, ROOT]
        subprocess.run(pip, check=True, env=environment)
        repair = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", folder, *Path(plain).glob("*.whl")]
        subprocess.run(repair, check=True, env=environment)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} FOLDER")
    main(sys.argv[1])
