"""How fast deliveries go out."""

from .receivers import SLOW_SECONDS
from .rig import BACKLOG, SENDS_PER_SECOND, Figure, Result, Rig


def _drain(rig: Rig, tenants: int = 1, endpoints_each: int = 1, tls: bool = False) -> Result:
    group = rig.group("bulk", rig.nginx(tls), tenants, endpoints_each)
    messages = rig.scaled(BACKLOG // endpoints_each, least=tenants)
    return Result(
        f"messages = {messages:,}, tenants = {tenants:,}, endpoints of each = {endpoints_each}, to nginx",
        [Figure("deliveries", rig.drain_rate(group, messages), "/s")],
    )


def drain(rig: Rig) -> Result:
    """A backlog to one endpoint."""
    return _drain(rig)


def tenants(rig: Rig) -> Result:
    """A backlog spread over 1,000 tenants."""
    return _drain(rig, tenants=1000)


def fanout(rig: Rig) -> Result:
    """A backlog in which each message goes to 10 endpoints."""
    return _drain(rig, endpoints_each=10)


def tls(rig: Rig) -> Result:
    """A backlog to one endpoint, over TLS 1.3."""
    return _drain(rig, tls=True)


def latency(rig: Rig) -> Result:
    """Single sends to an otherwise idle worker."""
    sends = rig.scaled(1000)
    return Result(
        f"{sends:,} sends at {SENDS_PER_SECOND} a second", rig.latency(rig.group("fast", rig.recorder()), sends)
    )


def slow(rig: Rig) -> Result:
    """A backlog to 50 endpoints that each take 200 ms to answer."""
    group, messages = rig.group("slow", rig.recorder(), tenants=50), rig.scaled(50_000, least=2000)
    rate = rig.drain_rate(group, messages)
    ceiling = int(rig.db.value("SHOW hookline.concurrency")) / SLOW_SECONDS
    return Result(
        f"messages = {messages:,}, tenants = {group.tenants}",
        [Figure("deliveries", rate, "/s"), Figure("share of what concurrency allows", rate / ceiling, decimals=2)],
    )
