"""A job of each kind, several batches long."""

from tests.harness import Database, Receiver
from tests.jobs.support import finish, job_row, missed_events

SIZE = 2100


class Work:
    """What it prepares, 0.1.0 can prepare too."""

    def __init__(self, db: Database, receiver: Receiver) -> None:
        self._receiver = receiver
        self._recovered, self._missed = missed_events(db, receiver.url("/recover"), SIZE)
        db.execute(
            "SELECT hookline.create_endpoint('t' || n, %s) FROM generate_series(1, %s::int) n",
            [receiver.url("/broadcast"), SIZE],
        )
        db.execute(
            f"CREATE TABLE items AS SELECT generate_series(1, {SIZE}) AS id; ALTER TABLE items ADD PRIMARY KEY (id)"
        )
        db.call("watch_table", "items", tenant_id="shop")
        self._filled = db.create_endpoint(receiver.url("/backfill"), "shop").id

    def start(self, db: Database) -> None:
        self.jobs = [
            db.call("recover", self._recovered),
            db.call("backfill", self._filled, "items"),
            db.call("broadcast", "a", "{}", tenants=[f"t{n + 1}" for n in range(SIZE)]),
        ]

    def start_and_hold_halfway(self, db: Database) -> None:
        """Later batches do all their work, and then fail as if they had met a lock."""
        db.execute("""
            CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE 'held' USING ERRCODE = 'lock_not_available'; END $$;
            CREATE TRIGGER hold BEFORE UPDATE ON hookline_internal.jobs FOR EACH ROW
            WHEN (OLD.queued > 0 AND NEW.queued > OLD.queued) EXECUTE FUNCTION refuse()""")
        self.start(db)
        db.wait("SELECT count(*) = %s FROM hookline.jobs WHERE waiting_for ~ 'held'", [len(self.jobs)])
        assert all(0 < job_row(db, job).queued < SIZE for job in self.jobs)

    def assert_ends_whole(self, db: Database) -> None:
        assert [finish(db, job).queued for job in self.jobs] == [SIZE] * len(self.jobs)
        outcomes = "SELECT status, count(*) AS n, count(DISTINCT message_id) FROM hookline.deliveries GROUP BY 1"
        total = SIZE * len(self.jobs)
        assert db.rows(outcomes) == [("succeeded", total, total)]
        assert set(self._receiver.ids()) == set(db.column("SELECT id FROM hookline.messages"))
        assert db.value("SELECT count(DISTINCT tenant_id) FROM hookline.messages WHERE event_type = 'a'") == SIZE
        assert {request.data["id"] for request in self._receiver.requests("/backfill")} == set(range(1, SIZE + 1))
        assert set(self._receiver.ids("/recover")) == set(self._missed)
