"""Controls what names mean to one cluster, through the shim in resolver.c."""

from pathlib import Path

from .system import give_to_server


class Resolver:
    """By default `*.test` is 127.0.0.1 and no other name exists. A name may be a glob; the newest rule wins."""

    def __init__(self, directory: Path, shim: Path) -> None:
        self._rules: dict[str, str] = {}
        self._hosts = directory / "hosts"
        self._lookups = directory / "lookups"
        self.env = {
            "LD_PRELOAD": str(shim),
            "HOOKLINE_TEST_HOSTS": str(self._hosts),
            "HOOKLINE_TEST_LOOKUPS": str(self._lookups),
        }
        self.reset()

    def point(self, name: str, *addresses: str) -> None:
        self._rules.pop(name, None)
        self._rules[name] = ",".join(addresses)
        self._save()

    def hang(self, name: str) -> None:
        """Look-ups of the name block until its rule changes."""
        self.point(name, "hang")

    def fail(self, name: str) -> None:
        self.point(name, "fail")

    def lookups(self) -> list[str]:
        """Every name asked for, in order, including those that still hang."""
        return self._lookups.read_text().split()

    def reset(self) -> None:
        self._rules.clear()
        self._save()
        self._lookups.write_text("")
        give_to_server(self._lookups)

    def _save(self) -> None:
        draft = self._hosts.with_suffix(".new")
        draft.write_text("".join(f"{name} {answer}\n" for name, answer in self._rules.items()))
        give_to_server(draft).replace(self._hosts)
