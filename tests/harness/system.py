"""Files, ports and processes for a server that refuses to run as root."""

import os
import pwd
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

SERVER_USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

# Keyword arguments that make subprocess run a program as the server's user.
AS_SERVER_USER: dict[str, Any] = (
    {"user": SERVER_USER.pw_uid, "group": SERVER_USER.pw_gid, "extra_groups": []} if SERVER_USER else {}
)


def give_to_server(path: Path) -> Path:
    if SERVER_USER:
        os.chown(path, SERVER_USER.pw_uid, SERVER_USER.pw_gid)
    return path


def temporary_directory(purpose: str) -> Path:
    return Path(tempfile.mkdtemp(prefix=f"hookline-{purpose}-"))


def clean_environment() -> dict[str, str]:
    """The environment without anything that could point a tool at a real cluster, or change its messages."""
    unwanted = ("PG", "LC_", "RUST_BACKTRACE")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)} | {"LANG": "C"}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run(
    command: Sequence[str | Path], env: Mapping[str, str] | None = None, check: bool = True, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Runs a program and captures its output, which a failure includes."""
    result = subprocess.run(command, env=env, capture_output=True, encoding="utf-8", errors="replace", **options)
    if check and result.returncode != 0:
        shown = " ".join(map(str, command))
        raise RuntimeError(f"{shown} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result
