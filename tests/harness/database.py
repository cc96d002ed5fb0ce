"""One database of a cluster, and short ways to say what most tests say."""

import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import psycopg
from psycopg.rows import namedtuple_row
from psycopg.types.json import JsonbDumper

from .waiting import wait_for

if TYPE_CHECKING:
    from .cluster import Cluster

Params = Sequence[Any] | Mapping[str, Any] | None


class Endpoint(NamedTuple):
    id: str
    secret: str


class Database:
    """Queries run on one autocommit connection, which is reopened once it is known to be lost.

    Rows are named tuples. A dict parameter is jsonb; a str is untyped, as with most drivers.
    """

    def __init__(self, cluster: "Cluster", name: str, user: str = "postgres") -> None:
        self.cluster = cluster
        self.name = name
        self.user = user
        self._connection: psycopg.Connection[Any] | None = None

    def connect(self, autocommit: bool = True, **options: Any) -> psycopg.Connection[Any]:
        """A new connection. The cluster closes it when the database is dropped or the server stops."""
        defaults: dict[str, Any] = {"user": self.user, "client_encoding": "UTF8", "row_factory": namedtuple_row}
        connection = psycopg.connect(self.cluster.dsn(self.name), autocommit=autocommit, **defaults | options)
        connection.adapters.register_dumper(dict, JsonbDumper)
        self.cluster.connections[connection] = self.name
        return connection

    @property
    def connection(self) -> psycopg.Connection[Any]:
        if self._connection is None or self._connection.closed:
            self._connection = self.connect()
        return self._connection

    def session(self, user: str | None = None) -> "Database":
        """The same database over a connection of its own."""
        return Database(self.cluster, self.name, user or self.user)

    def as_new_role(self, *member_of: str) -> "Database":
        """A session of a new login role that has only these memberships."""
        role = f"role_{uuid.uuid4().hex[:10]}"
        self.execute(f"CREATE ROLE {role} LOGIN" + (f" IN ROLE {', '.join(member_of)}" if member_of else ""))
        return self.session(role)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def execute(self, query: str, params: Params = None) -> psycopg.Cursor[Any]:
        return self.connection.execute(query, params)

    def rows(self, query: str, params: Params = None) -> list[Any]:
        return self.execute(query, params).fetchall()

    def row(self, query: str, params: Params = None) -> Any:
        rows = self.rows(query, params)
        assert len(rows) == 1, f"expected one row from {query}, got {rows}"
        return rows[0]

    def value(self, query: str, params: Params = None) -> Any:
        return self.row(query, params)[0]

    def column(self, query: str, params: Params = None) -> list[Any]:
        return [row[0] for row in self.rows(query, params)]

    def wait(self, query: str, params: Params = None, timeout: float = 20) -> Any:
        """Waits until the query's first value is true, and returns it."""
        return wait_for(lambda: next(iter(self.column(query, params)), None), query, timeout)

    def call(self, function: str, /, *arguments: Any, **named: Any) -> Any:
        """Calls hookline.<function>: its value if it has one column, else its row."""
        placeholders = ["%s"] * len(arguments) + [f'"{name}" => %s' for name in named]
        row = self.row(f"SELECT * FROM hookline.{function}({', '.join(placeholders)})", [*arguments, *named.values()])
        return row[0] if len(row) == 1 else row

    def create_endpoint(self, url: str | None, tenant: Any = "acme", **options: Any) -> Endpoint:
        return Endpoint(*self.call("create_endpoint", tenant, url, **options))

    def send(self, data: Any = "{}", event_type: str = "order.paid", tenant: Any = "acme", **options: Any) -> str:
        return str(self.call("send", tenant, event_type, data, **options))

    def send_many(self, count: int, tenant: str = "acme", event_type: str = "order.paid") -> list[str]:
        """Sends {"n": 1} to {"n": count} in one transaction."""
        query = "SELECT hookline.send(%s::text, %s, jsonb_build_object('n', n)) FROM generate_series(1, %s::int) n"
        return self.column(query, [tenant, event_type, count])

    def configure(self, **settings: Any) -> None:
        for name, value in settings.items():
            self.call("configure", name, value)

    def attempts(self, message_id: str | None = None) -> list[Any]:
        query = "SELECT * FROM hookline.attempts WHERE message_id = coalesce(%s, message_id) ORDER BY started_at, id"
        return self.rows(query, [message_id])

    def deliveries(self, message_id: str | None = None) -> list[Any]:
        query = "SELECT * FROM hookline.deliveries WHERE message_id = coalesce(%s, message_id) ORDER BY id"
        return self.rows(query, [message_id])

    def wait_attempts(self, count: int = 1, message_id: str | None = None, timeout: float = 20) -> list[Any]:
        """Waits for at least so many recorded attempts, and returns them all."""
        wait_for(lambda: len(self.attempts(message_id)) >= count, f"{count} attempts", timeout)
        return self.attempts(message_id)

    def wait_status(self, message_id: str, status: str = "succeeded", timeout: float = 20) -> list[Any]:
        """Waits until the message has deliveries, all with this status, and returns them."""
        try:
            wait_for(lambda: {row.status for row in self.deliveries(message_id)} == {status}, timeout=timeout)
        except AssertionError:
            raise AssertionError(f"not {status} in {timeout} s: {self.deliveries(message_id)}") from None
        return self.deliveries(message_id)

    def wait_drained(self, timeout: float = 60) -> None:
        """Waits until nothing is left to fan out, send or retry."""
        self.wait("SELECT undispatched + due + scheduled + delivering = 0 FROM hookline.queue", timeout=timeout)

    def worker_pids(self) -> list[int]:
        query = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'hookline worker' AND datname = %s ORDER BY pid"
        return self.column(query, [self.name])

    def wait_workers(self, count: int = 1, timeout: float = 20) -> list[int]:
        """Waits until hookline.workers shows exactly so many, and returns their pids."""
        self.wait("SELECT count(*) = %s FROM hookline.workers", [count], timeout)
        return self.column("SELECT pid FROM hookline.workers ORDER BY pid")

    def health(self) -> dict[str, Any]:
        return {row.name: row for row in self.rows("SELECT * FROM hookline.health")}
