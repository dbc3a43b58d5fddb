"""Tests run on $CAMSHAFT_DEVICE, else on a GPU if there is one, else on the CPU."""

import json
import os
import sys
from pathlib import Path

import pytest

import camshaft

# Before any test imports ONNX Runtime, whose official builds send reports.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory: pytest.TempPathFactory) -> None:
    """Keeps the tests out of the user's cache, and lets child processes import this copy from any folder."""
    os.environ.setdefault("CAMSHAFT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    folders = [str(Path(camshaft.__file__).parent.parent), *filter(None, os.environ.get("PYTHONPATH", "").split(":"))]
    os.environ["PYTHONPATH"] = ":".join(map(os.path.abspath, folders))


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a command in this process. It gives what was printed, as a document with --json."""
    from camshaft.cli import main

    def run(text, *more):
        monkeypatch.setattr(sys, "argv", ["camshaft", *text.split(), *more])
        with pytest.raises(SystemExit) as stop:
            main()
        if stop.value.code:
            raise camshaft.Error(stop.value.code)
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in text else printed

    return run
