"""A client of a cluster's listener, and requests signed as GitHub signs them."""

import contextlib
import hmac
import http.client
import json
import socket
import ssl
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .cluster import Config
from .database import Database
from .system import free_port
from .waiting import wait_for

SECRET = "a secret of the sender's"


def signed_headers(
    body: bytes, delivery: str | None = None, event: str = "push", secret: str = SECRET
) -> dict[str, str]:
    """For a source with the preset github."""
    return {
        "content-type": "application/json",
        "x-github-delivery": delivery or uuid.uuid4().hex,
        "x-github-event": event,
        "x-hub-signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest(),
    }


class Response(NamedTuple):
    status: int
    headers: dict[str, str]  # Names in lower case.
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Listener:
    """Each request has a connection of its own."""

    def __init__(self, db: Database, tls: ssl.SSLContext | None = None) -> None:
        self.db = db
        self.tls = tls
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    @property
    def config(self) -> Config:
        return {"hookline.listen": self.address, "hookline.listen_database": self.db.name}

    @contextlib.contextmanager
    def running(self, config: Config | None = None) -> Iterator["Listener"]:
        with self.db.cluster.reloaded({**self.config, **(config or {})}):
            self.wait_ready()
            yield self

    def url(self, path: str) -> str:
        return f"{'https' if self.tls else 'http'}://{self.address}{path}"

    def connect(self) -> socket.socket:
        plain = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        return self.tls.wrap_socket(plain, server_hostname="127.0.0.1") if self.tls else plain

    def request(
        self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Response:
        with contextlib.closing(http.client.HTTPConnection(self.address)) as connection:
            connection.sock = self.connect()
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return Response(reply.status, {name.lower(): value for name, value in reply.getheaders()}, reply.read())

    def post(self, source: str, body: bytes = b"{}", **signing: Any) -> Response:
        """Takes the arguments of `signed_headers`."""
        return self.request("POST", f"/inbox/{source}", body, signed_headers(body, **signing))

    def health_status(self) -> int | None:
        """None if nothing answers."""
        try:
            return self.request("GET", "/healthz").status
        except OSError:
            return None

    def wait_ready(self) -> None:
        wait_for(lambda: self.health_status() == 200, "the listener to be ready")

    def pid(self) -> int:
        query = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'hookline listener' AND datname = %s"
        return int(self.db.wait(query, [self.db.name]))
