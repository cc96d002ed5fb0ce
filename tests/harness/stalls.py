"""Deliveries that hang, in the two places where one can."""

from .database import Database
from .receiver import Receiver
from .replies import Hang
from .waiting import wait_for


class Stall:
    """Leaves the database with three requests that get no reply, and a DNS look-up that gets no answer."""

    def __init__(self, db: Database, receiver: Receiver) -> None:
        self._resolver = db.cluster.resolver
        self._hang = Hang()
        db.configure(timeout="5 min", connect_timeout="5 min")
        self._resolver.hang("stalled.test")
        db.create_endpoint(receiver.script("/no-reply", self._hang), "no-reply")
        db.create_endpoint(receiver.url("/no-address", "stalled.test"), "no-address")
        self.message_ids = [*db.send_many(3, "no-reply"), db.send(tenant="no-address")]
        receiver.wait(3, "/no-reply")
        wait_for(lambda: "stalled.test" in self._resolver.lookups(), "the look-up to begin")

    def release(self) -> None:
        self._hang.release()
        self._resolver.point("stalled.test", "127.0.0.1")

    def finish(self, db: Database) -> None:
        """Ends the stall, and checks that this database delivers what was caught in it."""
        self.release()
        for message_id in self.message_ids:
            db.wait_status(message_id)
