"""How plans are served."""

from dataclasses import dataclass

from camshaft import _checks


@dataclass(frozen=True)
class Settings:
    address: str | None = None
    """A Ray cluster to join, as "host:port" or "auto". Without it, a private Ray is started."""
    host: str = "127.0.0.1"
    port: int = 8000
    device: str = "auto"
    replicas: int = 1
    """Of each plan."""
    threads: int | None = None
    """Of each replica. By default an equal share of this machine, or one in a cluster."""
    gpu_share: float | None = None
    """The part of a GPU that each replica reserves, with a default like that of `threads`."""
    max_batch: int = 32
    """The most rows that requests are joined into. 1 turns batching off."""
    max_wait_ms: float = 0
    """How long an idle replica waits for a batch to fill."""
    max_queue: int = 256
    """Requests that may wait for a replica, for each plan at each node's port."""
    max_request_bytes: int = 64_000_000
    timeout_s: float = 60

    def __post_init__(self) -> None:
        _checks.integer("port", self.port, 1, 65535)
        for name in ("replicas", "max_batch", "max_queue", "max_request_bytes"):
            _checks.integer(name, getattr(self, name), 1)
        if self.threads is not None:
            _checks.integer("threads", self.threads, 1)
        if self.device not in ("auto", "cpu", "cuda"):
            _checks.refuse("device", "auto, cpu or cuda, since Ray picks among $CUDA_VISIBLE_DEVICES", self.device)
        if self.gpu_share is not None and not 0.001 <= self.gpu_share <= 1:
            _checks.refuse("gpu_share", "from 0.001 to 1", self.gpu_share)
        if not self.timeout_s > 0:
            _checks.refuse("timeout_s", "positive", self.timeout_s)
        if not 0 <= self.max_wait_ms < self.timeout_s * 1000:
            _checks.refuse("max_wait_ms", "at least 0 and shorter than the timeout", self.max_wait_ms)
