"""The files that a command is to write, checked before its work so that a slip costs nothing."""

import os
from collections.abc import Iterable
from pathlib import Path

from camshaft import _core


def require_writable(written: Iterable[Path | None], read: Iterable[Path | None]) -> None:
    """Refuses to write over a file that is read, another output, a model or source code. None is passed over."""
    if targets := [os.fsencode(path) for path in written if path]:
        _core.require_output_files(targets, [os.fsencode(path) for path in read if path])
