#!/usr/bin/env python3
"""Builds a manylinux wheel for this Python, with the libraries that it needs inside it. From 3.12 on it is abi3."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLCHAIN = ROOT / "build-toolchain"
OLD_GLIBC = "2.17"


def portable_settings() -> list[str]:
    """pip's options for conda-forge's GCC, which has an old glibc of its own to link against."""
    compiler = TOOLCHAIN / "bin/x86_64-conda-linux-gnu-g++"
    if not compiler.exists():
        conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
        if conda is None:
            sys.exit("--portable gets its compiler from conda-forge; install micromamba")
        packages = ("gxx_linux-64=12", f"sysroot_linux-64={OLD_GLIBC}")
        subprocess.run([conda, "create", "-qy", "-p", TOOLCHAIN, "-c", "conda-forge", *packages], check=True)
    definitions = {"CMAKE_CXX_COMPILER": compiler, "CAMSHAFT_PORTABLE": "ON"}
    return ["-Cbuild-dir=build-portable-{wheel_tag}", *(f"-Ccmake.define.{k}={v}" for k, v in definitions.items())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--portable", action="store_true", help=f"for glibc {OLD_GLIBC} on, and not this system's")
    arguments = parser.parse_args()
    # auditwheel looks for patchelf on the path.
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    settings = portable_settings() if arguments.portable else []
    platform = ["--plat", f"manylinux_{OLD_GLIBC.replace('.', '_')}_x86_64"] if arguments.portable else []
    with tempfile.TemporaryDirectory() as plain:
        pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", plain]
        subprocess.run([*pip, *settings, ROOT], check=True, env=environment)
        repair = [sys.executable, "-m", "auditwheel", "repair", *platform, "--wheel-dir", arguments.folder]
        subprocess.run([*repair, *Path(plain).glob("*.whl")], check=True, env=environment)


if __name__ == "__main__":
    main()
