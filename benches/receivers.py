"""Receivers in processes of their own. Each logs a line for each request: time, path and webhook-id."""

import contextlib
import multiprocessing
import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from tests.harness import Authority, Hang, Receiver, Reply, Request, free_port, wait_for
from tests.harness.replies import Answer

SLOW_SECONDS = 0.2
STALL_SECONDS = 120
# nginx's certificate is also for every name in it, and the server resolves those to loopback.
DOMAIN = "hooks.test"
# The path that is logged for a request that nginx fails.
FAILED = "/failed"
# And the one that is logged for each connection.
OPENED = "/opened"

NGINX_CONFIG = """
{module}
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 16384; }}
http {{
    log_format arrival '$msec $uri $http_webhook_id';
    access_log arrivals arrival buffer=256k flush=50ms;
    map $connection_requests $is_first {{ 1 1; default 0; }}
    log_format opening '$msec {opened} $host';
    access_log arrivals opening buffer=256k flush=50ms if=$is_first;
    keepalive_requests 100000000;
    client_max_body_size 0;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    split_clients $request_id $fails {{ {failing} * 0; }}
    server {{
        listen 127.0.0.1:{port} backlog=4096 {tls};
        location / {{ {answer} }}
        location {failed} {{ {failure} }}
    }}
}}
"""
NGINX_TLS = "ssl; ssl_protocols TLSv1.3; ssl_certificate server.pem; ssl_certificate_key server.pem"


class Arrival(NamedTuple):
    at: float  # time.time()
    path: str
    message_id: str


class Arrivals:
    """A receiver's address and its log."""

    def __init__(self, origin: str, log: Path) -> None:
        self.origin = origin
        self._log = log

    def read(self, prefix: str) -> list[Arrival]:
        """The requests so far whose path starts with the prefix."""
        rows = (line.split(" ") for line in self._log.read_text().split("\n")[:-1])
        return [Arrival(float(at), path, message_id) for at, path, message_id in rows if path.startswith(prefix)]

    def wait_for_at_least(self, count: int, prefix: str) -> None:
        """It only counts, to leave the cores alone."""
        seen, unfinished, progress_at = 0, b"", time.monotonic()
        with self._log.open("rb") as log:
            while seen < count:
                time.sleep(0.1)
                lines, _, unfinished = (unfinished + log.read()).rpartition(b"\n")
                if more := lines.count(f" {prefix}".encode()):
                    seen, progress_at = seen + more, time.monotonic()
                elif time.monotonic() - progress_at > STALL_SECONDS:
                    raise RuntimeError(f"{seen} of {count} requests came, and then none for {STALL_SECONDS} s")

    def wait(self, count: int, prefix: str) -> list[Arrival]:
        """Waits for so many such requests, all different."""
        self.wait_for_at_least(count, prefix)
        arrivals = self.read(prefix)
        distinct = len({(arrival.path, arrival.message_id) for arrival in arrivals})
        if not len(arrivals) == distinct == count:
            raise RuntimeError(f"expected {count} requests, but {len(arrivals)} came, for {distinct} deliveries")
        return arrivals


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def nginx(authority: Authority | None = None, delay: float = 0, failing_percent: int = 0) -> Iterator[Arrivals]:
    """Answers 204 for very little CPU, and notes times to the millisecond. With an authority, over TLS."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        raise FileNotFoundError("this benchmark needs nginx; on Debian and Ubuntu, install nginx-light")
    with tempfile.TemporaryDirectory(prefix="hookline-nginx-") as name:
        directory, port = Path(name), free_port()
        if authority:
            certificate = authority.ca.issue_cert("127.0.0.1", f"*.{DOMAIN}")
            certificate.private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
        module, answer, failure = "", "return 204;", "return 500;"
        if delay:
            module = f"load_module {Path(program).parents[1]}/lib/nginx/modules/ngx_http_echo_module.so;"
            answer = f"echo_read_request_body; echo_sleep {delay}; echo;"
            failure = f"echo_status 500; {answer}"
        if failing_percent:
            answer = f"if ($fails) {{ rewrite ^ {FAILED} last; }} {answer}"
        config = NGINX_CONFIG.format(
            port=port,
            tls=NGINX_TLS if authority else "",
            module=module,
            answer=answer,
            failing=f"{failing_percent}% 1;" if failing_percent else "",
            failed=FAILED,
            opened=OPENED,
            failure=failure,
        )
        (directory / "nginx.conf").write_text(config)
        with subprocess.Popen([program, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as server:
            try:
                wait_for(lambda: _accepts(port), "nginx to listen")
                yield Arrivals(f"{'https' if authority else 'http'}://127.0.0.1:{port}", directory / "arrivals")
            finally:
                server.terminate()


def _serve(log_path: Path, parent: Connection) -> None:
    answers = {"fast": Reply(204), "slow": Reply(204, delay=SLOW_SECONDS), "failing": Reply(500), "hanging": Hang()}
    answers |= {"refusing": Reply(429), "noisy": Reply(body=random.Random(0).randbytes(4000))}

    with log_path.open("a", buffering=1) as log, Receiver() as receiver:

        def answer(request: Request) -> Answer:
            log.write(f"{time.time():.6f} {request.path} {request.id}\n")
            return answers[request.path.split("/")[1]]

        receiver.script("*", answer)
        parent.send(receiver.url(""))
        with contextlib.suppress(EOFError, KeyboardInterrupt):
            parent.recv()


@contextlib.contextmanager
def recorder() -> Iterator[Arrivals]:
    """Notes times to the microsecond. A path's first step, such as /fast or /hanging, chooses the answer."""
    with tempfile.NamedTemporaryFile(prefix="hookline-arrivals-") as log:
        ours, theirs = multiprocessing.Pipe()
        server = multiprocessing.get_context("spawn").Process(target=_serve, args=(Path(log.name), theirs))
        server.start()
        theirs.close()
        try:
            yield Arrivals(ours.recv(), Path(log.name))
        finally:
            ours.close()
            server.join()
