"""Network namespaces with no route out, which is the only place where the tests start Ray or Triton."""

import ctypes
import fcntl
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import pytest

from support import call

T = TypeVar("T")

HERE, THERE = "10.77.0.1", "10.77.0.2"
_CLONE_NEWNET = 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def eventually(condition: Callable[[], T], seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2)
    return result


def _namespace_of(process: int | str) -> str | None:
    try:
        return os.readlink(f"/proc/{process}/ns/net")
    except OSError:
        return None


class Island:
    """Two hosts on one cable. The calling thread, and all that it starts, is on the first."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack, self._started = folder, stack, 0
        # Without this file a head node asks the clouds' metadata services where it is, even with reports off.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self.environment |= {"HOME": str(folder), "RAY_TMPDIR": str(folder), "RAY_USAGE_STATS_ENABLED": "0"}
        self.environment |= {"RAY_USAGE_STATS_REPORT_URL": "", "CAMSHAFT_DEVICE": "cpu", "PYTHONUNBUFFERED": "1"}
        self._here = _namespace_of("thread-self")
        self._holder, _ = self.start("unshare", "--net", "sleep", "infinity")
        eventually(lambda: _namespace_of(self._holder.pid) != self._here)
        self._there = _namespace_of(self._holder.pid)
        self.on_other_host = ("nsenter", "--net", "--target", self._holder.pid)
        call("ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", self._holder.pid)
        for host, address in (((), HERE), (self.on_other_host, THERE)):
            call(*host, "ip", "address", "add", f"{address}/24", "dev", "cable")
            for link in ("lo", "cable"):
                call(*host, "ip", "link", "set", link, "up")
            assert not call(*host, "ip", "route", "show", "default").stdout

    def start(self, *command: object, **variables: str) -> tuple[subprocess.Popen[bytes], Path]:
        """A process that ends with the island, and the file that it prints to."""
        self._started += 1
        log = self._folder / f"{self._started}.log"
        with log.open("wb") as file:
            arguments, environment = list(map(str, command)), self.environment | variables
            process = subprocess.Popen(arguments, env=environment, stdout=file, stderr=file, stdin=subprocess.DEVNULL)
        self._stack.callback(stop, process)
        return process, log

    def start_until(self, words: str, *command: object, **variables: str) -> tuple[subprocess.Popen[bytes], Path]:
        process, log = self.start(*command, **variables)
        with suppress(AssertionError):
            eventually(lambda: words in log.read_text() or process.poll() is not None, 400)
        assert words in log.read_text(), log.read_text()
        return process, log

    def serve(self, *arguments: object, **variables: str) -> tuple[subprocess.Popen[bytes], Path]:
        return self.start_until("Serving http", sys.executable, "-m", "camshaft", "serve", *arguments, **variables)

    def processes(self, other_host: bool = False) -> dict[int, str]:
        """The command lines of those that were started on a host, however indirectly."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            if _namespace_of(entry.name) == (self._there if other_host else self._here):
                with suppress(OSError):
                    found[int(entry.name)] = (entry / "cmdline").read_text(errors="replace")
        return {pid: line for pid, line in found.items() if pid not in (os.getpid(), self._holder.pid) and line}

    def replicas(self, model: str, other_host: bool = False) -> list[int]:
        return [pid for pid, line in self.processes(other_host).items() if f"ServeReplica:camshaft-{model}:" in line]


def stop(process: subprocess.Popen[Any]) -> int:
    process.terminate()
    try:
        return process.wait(90)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()


@contextmanager
def own_network() -> Iterator[None]:
    """The calling thread, and all that it starts, has a loopback of its own and nothing else."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as mainland:
        if libc.unshare(_CLONE_NEWNET) != 0:
            pytest.skip(f"cannot make a network namespace ({os.strerror(ctypes.get_errno())}); run under unshare -rn")
        try:
            with socket.socket() as handle:
                fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
            yield
        finally:
            assert libc.setns(mainland.fileno(), _CLONE_NEWNET) == 0


@contextmanager
def island() -> Iterator[Island]:
    if not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        pytest.skip("needs iproute2 and util-linux")
    # The folder's path is short because Ray puts sockets in it.
    with tempfile.TemporaryDirectory() as folder:
        made = None
        try:
            with own_network(), ExitStack() as stack:
                yield (made := Island(Path(folder), stack))
        finally:
            for straggler in made.processes() | made.processes(other_host=True) if made else ():
                with suppress(ProcessLookupError):
                    os.kill(straggler, signal.SIGKILL)
