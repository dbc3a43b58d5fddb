"""The models' Prometheus metrics, gathered from all nodes, so that a scraper needs one URL and not Ray's token."""

import http.client
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import ray

from camshaft.serving._protocol import Refusal

_TIMEOUT_S = 5


def _authorization() -> dict[str, str]:
    """The token is where Ray's manual says that Ray looks for it."""
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    token = os.environ.get("RAY_AUTH_TOKEN") or (file.read_text() if file.is_file() else "")
    return {"Authorization": f"Bearer {token.strip()}"} if token else {}


def _scrape(host: str, port: int) -> str | None:
    try:
        with closing(http.client.HTTPConnection(host, port, timeout=_TIMEOUT_S)) as connection:
            connection.request("GET", "/metrics", headers=_authorization())
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
    except (OSError, http.client.HTTPException):
        return None


def gather(application_prefix: str) -> str:
    """Only the series of those applications. A node that does not answer is left out."""
    nodes = [(node["NodeManagerAddress"], node["MetricsExportPort"]) for node in ray.nodes() if node["Alive"]]
    with ThreadPoolExecutor(16) as pool:
        pages = [page for page in pool.map(lambda node: _scrape(*node), nodes) if page is not None]
    if not pages:
        raise Refusal("no node's metrics agent answers", 503)
    families: dict[str, tuple[dict[str, None], list[str]]] = {}
    for page in pages:
        name = ""
        for line in page.splitlines():
            if line.startswith(("# HELP ", "# TYPE ")):
                name = line.split()[2]
                families.setdefault(name, ({}, []))[0][line] = None
            elif name and f'application="{application_prefix}' in line:
                families[name][1].append(line)
    return "".join(f"{line}\n" for heading, samples in families.values() if samples for line in (*heading, *samples))
