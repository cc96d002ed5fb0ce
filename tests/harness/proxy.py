"""A real forward proxy on loopback."""

import re
import shutil
import subprocess

from .install import Install
from .resolver import Resolver
from .system import clean_environment, free_port, temporary_directory
from .waiting import wait_for


class Tinyproxy:
    """It has a resolver of its own, which keeps it on loopback and shows whether it was given a name."""

    def __init__(self, install: Install, login: tuple[str, str] | None = None) -> None:
        program = shutil.which("tinyproxy")
        if not program:
            raise FileNotFoundError("tinyproxy is missing: install it, on Debian with `apt-get install tinyproxy-bin`")
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._directory = temporary_directory("proxy")
        self._log = self._directory / "log"
        self._log.touch()
        self.resolver = Resolver(self._directory, install.resolver_shim)
        lines = ["Listen 127.0.0.1", f"Port {port}", "Allow 127.0.0.1", f'LogFile "{self._log}"', "LogLevel Info"]
        if login:
            lines.append(f"BasicAuth {' '.join(login)}")
        config = self._directory / "tinyproxy.conf"
        config.write_text("\n".join(lines) + "\n")
        self._process = subprocess.Popen([program, "-d", "-c", config], env=clean_environment() | self.resolver.env)
        try:
            wait_for(lambda: "Accepting connections" in self.log(), "tinyproxy to listen")
        except AssertionError:
            self.close()
            raise

    def log(self) -> str:
        return self._log.read_text()

    def requests(self) -> list[str]:
        """The method and target of each request, as the proxy logged them."""
        return re.findall(r"Request \(file descriptor \d+\): (\S+ \S+)", self.log())

    def stop(self) -> None:
        # SIGTERM would wait for the tunnels that a worker keeps open.
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self._directory)

    def __enter__(self) -> "Tinyproxy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
