"""Runs an unchanged TensorRT program on Camshaft."""

import os
import runpy
import shutil
import sys

from camshaft import trt

USAGE = "usage: python -m camshaft.trt SCRIPT [ARGUMENT...]\n       python -m camshaft.trt -m MODULE [ARGUMENT...]"


def main(arguments: list[str]) -> None:
    if arguments in ([], ["-m"], ["-h"], ["--help"]):
        print(USAGE, file=sys.stderr)
        sys.exit(0 if arguments in (["-h"], ["--help"]) else 2)
    trt.install()
    folder = os.path.join(os.path.dirname(trt.__file__), "_children")
    sys.path.insert(1, folder)  # Processes that multiprocessing spawns get this path, and others the variable.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return
    # An installed command, such as polygraphy, is a script too.
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    script = arguments[0] if os.path.isfile(arguments[0]) else shutil.which(arguments[0], path=folders)
    if script is None:
        sys.exit(f"there is no script {arguments[0]!r}")
    sys.argv = [script, *arguments[1:]]
    sys.path[0] = os.path.dirname(os.path.abspath(script))
    runpy.run_path(script, run_name="__main__")


main(sys.argv[1:])
