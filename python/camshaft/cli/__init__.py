"""The `camshaft` command."""

import os
import sys


def main() -> None:
    try:
        from camshaft.cli import interrupt

        with interrupt.prompt_exit():
            _run()
    except KeyboardInterrupt:
        sys.exit(130)


def _run() -> None:
    from camshaft import Error
    from camshaft.cli.commands import app

    try:
        app(prog_name="camshaft")
    except Error as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of host memory; use smaller shapes or free some memory")
    except OSError as error:
        sys.exit(f"error: {os.fsdecode(error.filename)}: {error.strerror}" if error.filename else f"error: {error}")
