"""Finding or starting a Ray, and waiting for its results."""

import atexit
import logging
import os
import secrets
import site
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, services
from ray.exceptions import ActorUnschedulableError, ObjectLostError, RayActorError, RayError, RayTaskError

from vorodex.storage import StorageError

DEATHS = (RayActorError, ActorUnschedulableError, ObjectLostError)  # of an actor, or of its node
# A batch's objects then reuse the pages of the last, instead of touching new ones for a second.
PROMPT_FREEING = {"free_objects_period_milliseconds": 0}
PAUSES = (0, 0, 0.5, 1, 2, 4, 8, 16, 32)  # seconds: Ray offers a dead node for as long as a minute
BAD_INPUT = (ValueError, TypeError, OSError, StorageError)


def connect(address: str | None = None) -> None:
    """Use the Ray at `address`: "host:port", "auto", or "local" for a new one that keeps to this machine.

    Other calls do this themselves without an address. They then use the Ray that this process is connected to, that
    `RAY_ADDRESS` names or that `ray start` started, and else a local one.
    """
    if ray.is_initialized():
        if address not in (None, "auto") and address != (current := _current_address()):
            raise ValueError(f"cannot use the Ray at {address!r}: this process is connected to {current!r} already")
        return
    address = address or os.environ.get("RAY_ADDRESS") or services.find_bootstrap_address(None) or "local"
    if "://" in address:
        raise ValueError(f"{address!r} is for Ray Client: run this on a node, such as by `ray job submit`, with 'auto'")
    if address == "local":
        with kept_local() as settings:
            ray.init("local", logging_level=logging.ERROR, _system_config=PROMPT_FREEING, **settings)
    else:
        ray.init(address, logging_level=logging.ERROR)
    _joined[ray.get_runtime_context().gcs_address] = address


_joined: dict[str, str] = {}  # what the user called each Ray


def _current_address() -> str:
    address: str = ray.get_runtime_context().gcs_address
    return _joined.get(address, address)


@contextmanager
def kept_local() -> Iterator[dict[str, Any]]:
    """Ray nodes that start in this block, with the settings that it yields, use loopback and nothing else."""
    home = _private_home()
    if not os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(_token_file(home))  # for good: a process keeps its first token
    changes = {
        "HOME": home,
        "USERPROFILE": home,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # means loopback on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": _report_sink(),
        # Workers must still find the user's packages and compiled kernels.
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache")),
    }
    before, clustered = {name: os.environ.get(name) for name in changes}, ray_constants.ENABLE_RAY_CLUSTER
    os.environ.update(changes)
    ray_constants.ENABLE_RAY_CLUSTER = False  # the variable was read when Ray was imported
    try:
        yield {"include_dashboard": False, "resources": {"TPU": 0}}  # Ray asks the cloud about any TPU that it finds
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = clustered
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@cache
def _private_home() -> str:
    """Without this file in its home, a head node asks the clouds' metadata addresses which one it is in."""
    home = tempfile.TemporaryDirectory(prefix="vorodex-ray-")
    atexit.register(home.cleanup)
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}\n")
    return home.name


def _token_file(home: str) -> Path:
    """Where Ray would find its token in the user's own home or, if there is none, a new one."""
    if (usual := Path.home() / ".ray" / "auth_token").exists():
        return usual
    token = Path(home, "auth_token")
    token.touch(0o600)
    token.write_text(secrets.token_hex(32))
    return token


class _Discarding(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.send_response_only(204)
        self.end_headers()


@cache
def _report_sink() -> str:
    """With usage reports turned off, a head node may still post a notice that says so."""
    server = HTTPServer(("127.0.0.1", 0), _Discarding)
    threading.Thread(target=server.serve_forever, args=[None], daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/"


def attempts() -> Iterator[None]:
    """Turns at something that needs actors alive, with growing pauses."""
    for pause in PAUSES:
        if pause:
            time.sleep(pause)
        yield


def results(refs: list[Any], advance: Callable[[float], None] = lambda share: None) -> list[Any]:
    """`ray.get` in order, which raises bad input as the error that it is on one machine."""
    values = []
    try:
        for ref in refs:
            values.append(ray.get(ref))
            advance(1 / len(refs))
    except RayError as error:
        for ref in refs[len(values) + 1 :]:  # Ray prints each error that nobody has asked for
            with suppress(RayError):
                ray.get(ref)
        if isinstance(error, RayTaskError) and isinstance(error.cause, BAD_INPUT + DEATHS):
            raise error.cause from None
        raise
    return values
