"""An application that keeps sending while a test does things to its server."""

import itertools
import math
import threading

import psycopg

from .database import Database
from .waiting import wait_for

_SEND = """
    INSERT INTO public.ledger (id)
    SELECT hookline.send(%(tenant)s::text, 'order.paid', jsonb_build_object('n', n),
                         ordering_key => CASE WHEN n %% 10 = 0 THEN 'key' || n END)
    FROM generate_series(1, %(batch)s::int) n"""


class Load:
    """Sends for the length of a `with` block, or until `total` events are acknowledged.

    Each transaction also writes its ids to the table `ledger`, which so says what really committed.
    Every seventh rolls back, and every tenth event has an ordering key.
    """

    def __init__(
        self,
        db: Database,
        tenant: str = "acme",
        *,
        batch: int = 10,
        pause: float = 0.02,
        total: float = math.inf,
        synchronous_commit: bool = True,
    ) -> None:
        self.sent = 0
        self.errors: list[psycopg.Error] = []
        self._session = db.session()
        self._tenant, self._batch, self._pause, self._total = tenant, batch, pause, total
        self._synchronous_commit = "on" if synchronous_commit else "off"
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._session.execute("CREATE TABLE IF NOT EXISTS public.ledger (position bigserial, id text NOT NULL)")

    def wait_more(self) -> None:
        """Waits for a transaction that began after this call to commit."""
        goal = self.sent + 2 * self._batch
        wait_for(lambda: self.sent >= goal, "the load to commit more")

    def finish(self, timeout: float = 60) -> None:
        """Waits until `total` is reached."""
        self._thread.join(timeout)
        assert self.sent >= self._total, f"sent {self.sent} of {self._total}; last errors: {self.errors[-3:]}"

    def __enter__(self) -> "Load":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._session.close()

    def _run(self) -> None:
        for number in itertools.count(1):
            if self.sent >= self._total or self._stopping.wait(self._pause):
                return
            try:
                self._transaction(commit=number % 7 != 0)
            except psycopg.Error as error:
                self.errors.append(error)
                self._stopping.wait(0.02)

    def _transaction(self, commit: bool) -> None:
        connection = self._session.connection
        with connection.transaction(force_rollback=not commit):
            connection.execute(f"SET LOCAL synchronous_commit = {self._synchronous_commit}")
            connection.execute(_SEND, {"tenant": self._tenant, "batch": self._batch})
        if commit:
            self.sent += self._batch


def committed_ids(db: Database) -> set[str]:
    return set(db.column("SELECT id FROM public.ledger"))
