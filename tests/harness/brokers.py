"""Real message brokers on loopback, each in a directory of its own, with a login and a port for TLS."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .install import ROOT
from .system import clean_environment, free_port
from .tls import LOOPBACK_NAMES, Authority
from .waiting import wait_for

UNPACKED = ROOT / ".build/brokers/usr"
USERNAME, PASSWORD = "publisher", "br0ker-pa55word"
LOGIN = {"username": USERNAME, "password": PASSWORD}


class Ports(NamedTuple):
    plain: int
    tls: int


def _environment() -> dict[str, str]:
    """Finds the servers that scripts/setup.sh has unpacked, before any that the system has."""
    folders = [UNPACKED / folder for folder in ("lib/rabbitmq/bin", "bin", "sbin")]
    environment = clean_environment() | {
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, UNPACKED.glob("lib/*-linux-gnu"))),
    }
    erlang = UNPACKED / "lib/erlang"
    return environment | ({"ERL_ROOTDIR": str(erlang)} if erlang.exists() else {})


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(
    command: Sequence[str | Path], port: int, files: Mapping[str, str] = {}, env: Mapping[str, str] = {}
) -> Iterator[None]:
    """Runs a server among these files until the block ends. "{here}" in a file or a variable is their directory."""
    with tempfile.TemporaryDirectory(prefix="hookline-broker-") as here:
        environment = _environment() | {name: value.replace("{here}", here) for name, value in env.items()}
        if not shutil.which(command[0], path=environment["PATH"]):
            raise FileNotFoundError(f"{command[0]} is missing: run scripts/setup.sh python brokers")
        for name, content in files.items():
            Path(here, name).write_text(content.replace("{here}", here))
        log = Path(here, "output")
        with log.open("wb") as output:
            server = subprocess.Popen(
                command, cwd=here, env=environment, stdout=output, stderr=output, start_new_session=True
            )

        def is_ready() -> bool:
            assert server.poll() is None, f"{command[0]} exited:\n{log.read_text()[-4000:]}"
            return _accepts(port)

        try:
            wait_for(is_ready, f"{command[0]} to listen", timeout=100)
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _certificates(authority: Authority) -> dict[str, str]:
    leaf = authority.ca.issue_cert(*LOOPBACK_NAMES)
    certificate, key = leaf.cert_chain_pems[0].bytes().decode(), leaf.private_key_pem.bytes().decode()
    return {"ca.pem": authority.pem, "cert.pem": certificate, "key.pem": key}


@contextlib.contextmanager
def redis_server(authority: Authority) -> Iterator[Ports]:
    """Its TLS port demands a client certificate. It keeps nothing on disk."""
    ports = Ports(free_port(), free_port())
    config = f"""
        bind 127.0.0.1
        port {ports.plain}
        tls-port {ports.tls}
        tls-cert-file cert.pem
        tls-key-file key.pem
        tls-ca-cert-file ca.pem
        save ""
        requirepass {PASSWORD}
        user {USERNAME} on >{PASSWORD} ~* +xadd +select"""
    with serving(["redis-server", "./redis.conf"], ports.tls, {"redis.conf": config, **_certificates(authority)}):
        yield ports


@contextlib.contextmanager
def nats_server(authority: Authority | None = None, login: str | None = None) -> Iterator[int]:
    """With JetStream. It has one port, which is for TLS if there is an authority. Subjects under "denied" are."""
    port = free_port()
    user = f'{{user: {USERNAME}, password: "{PASSWORD}", permissions: {{publish: {{deny: "denied.>"}}}}}}'
    config = f"""
        listen: "127.0.0.1:{port}"
        jetstream {{store_dir: "{{here}}", max_file_store: 1GB}}
        authorization {{{login or f"users: [{user}]"}}}
        {'tls {cert_file: "cert.pem", key_file: "key.pem"}' if authority else ""}"""
    files = {"nats.conf": config, **(_certificates(authority) if authority else {})}
    with serving(["nats-server", "--config", "nats.conf"], port, files):
        yield port


@contextlib.contextmanager
def rabbitmq_server(authority: Authority) -> Iterator[Ports]:
    """It has one virtual host, "shop/eu"."""
    ports, mapper = Ports(free_port(), free_port()), free_port()
    config = f"""
        listeners.tcp.default = 127.0.0.1:{ports.plain}
        listeners.ssl.default = 127.0.0.1:{ports.tls}
        ssl_options.certfile = {{here}}/cert.pem
        ssl_options.keyfile = {{here}}/key.pem
        distribution.listener.interface = 127.0.0.1
        default_user = {USERNAME}
        default_pass = {PASSWORD}
        default_vhost = shop/eu
    """
    env = {
        "HOME": "{here}",
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(mapper),
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONF_ENV_FILE": "{here}/none",
        "RABBITMQ_CONFIG_FILE": "{here}/rabbitmq.conf",
        "RABBITMQ_ADVANCED_CONFIG_FILE": "{here}/none.config",
        "RABBITMQ_ENABLED_PLUGINS_FILE": "{here}/plugins",
        "RABBITMQ_MNESIA_BASE": "{here}/data",
        "RABBITMQ_LOG_BASE": "{here}/log",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
    }
    files = {
        "rabbitmq.conf": "\n".join(map(str.strip, config.splitlines())),
        "plugins": "[].",
        **_certificates(authority),
    }
    # Erlang would otherwise start a port mapper that outlives the server.
    with (
        serving(["epmd", "-address", "127.0.0.1", "-port", str(mapper)], mapper),
        serving(["rabbitmq-server"], ports.tls, files, env),
    ):
        yield ports
