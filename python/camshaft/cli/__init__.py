"""The `camshaft` command."""

import os
import sys

from camshaft import Error


def main() -> None:
    from camshaft.cli.commands import app

    try:
        app(prog_name="camshaft")
    except Error as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of host memory; use smaller shapes or free some memory")
    except OSError as error:
        sys.exit(f"error: {os.fsdecode(error.filename)}: {error.strerror}" if error.filename else f"error: {error}")
