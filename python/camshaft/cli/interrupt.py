"""Ctrl-C ends a command quickly and quietly, whatever it is doing."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_GRACE_S = 0.7
_SHOW_CURSOR = b"\x1b[?25h\n"


def _watch(signals: int, finished: threading.Event) -> None:
    """Some work cannot be interrupted, such as a compiler's or a GPU's. Files appear whole or not at all regardless."""
    with open(signals, "rb", buffering=0) as stream:
        while number := stream.read(1):
            if number[0] == signal.SIGINT and not finished.wait(_GRACE_S):
                if os.isatty(2):
                    os.write(2, _SHOW_CURSOR)
                os._exit(128 + signal.SIGINT)


@contextmanager
def prompt_exit() -> Iterator[None]:
    """After Ctrl-C, the block ends in KeyboardInterrupt within a moment, or else the process does."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # A background job ignores it.
        yield
        return
    pressed, finished = threading.Event(), threading.Event()

    def on_press(*_: object) -> None:
        pressed.set()
        sys.unraisablehook = lambda _: None  # It may land in a finaliser, which can only print it.
        raise KeyboardInterrupt

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=_watch, args=(reader, finished), daemon=True).start()
    earlier = signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGINT, on_press)
    try:
        yield
    except (Exception, SystemExit):
        if pressed.is_set():  # A library can turn it into an error of its own, as one that is being imported does.
            raise KeyboardInterrupt from None
        raise
    finally:
        finished.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(earlier)
        os.close(writer)


def allow_slow_exit() -> None:
    """For a command that must stop other processes first. Ctrl-C is then a plain KeyboardInterrupt."""
    if signal.set_wakeup_fd(-1) != -1:
        signal.signal(signal.SIGINT, signal.default_int_handler)
