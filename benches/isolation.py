"""What other tenants' trouble costs a healthy one."""

from .measure import SENDS_PER_SECOND, Figure, Result
from .rig import BACKLOG, Rig, check


def hanging(rig: Rig) -> Result:
    """A healthy tenant's latency, from the commit of a backlog for 100 endpoints that hang."""
    stuck, healthy = rig.group("hanging", rig.recorder(), tenants=100), rig.group("fast", rig.recorder())
    backlog, sends = rig.scaled(BACKLOG, least=stuck.tenants), rig.scaled(1000)
    rig.make_spare_wal_files()
    # A worker plans its queries when it first delivers.
    rig.drain_rate(rig.group("earlier", rig.nginx()), 10)
    rig.send(stuck, backlog)
    # No warm-up of this tenant: the first moments, while the backlog is fanned out, are the hardest.
    figures = rig.latency(healthy, sends, warm_up=0)

    rig.wait_fanned_out()
    tried = {arrival.path for arrival in stuck.receiver.read(stuck.prefix)}
    check(len(tried) == stuck.tenants, f"only {len(tried)} hanging endpoints got a request")
    kept = rig.db.value("SELECT count(*) FROM hookline.deliveries WHERE status IN ('pending', 'delivering')")
    check(kept == backlog, f"{kept} of the backlog's {backlog} deliveries are open")
    return Result(
        f"backlog = {backlog:,} over {stuck.tenants} tenants; {sends:,} sends at {SENDS_PER_SECOND} a second", figures
    )


def hanging2(rig: Rig) -> Result:
    """The same with two workers."""
    rig.use_workers(2)
    # Enough tenants that both workers have planned their queries.
    rig.drain_rate(rig.group("spread", rig.nginx(), tenants=20), 20)
    return hanging(rig)


def circuit(rig: Rig) -> Result:
    """Drain and latency beside a million deliveries that an open circuit holds."""
    held, messages, sends = rig.scaled(1_000_000, least=2), rig.scaled(BACKLOG), rig.scaled(1000)
    rig.db.configure(circuit_failures=1, circuit_open="1 day")
    recorder = rig.recorder()
    broken = rig.group("failing", recorder)
    rig.send(broken, 1)
    rig.db.wait("SELECT circuit_state = 'open' FROM hookline.endpoints")
    rig.send(broken, held - 1)
    rig.wait_fanned_out()

    rate = rig.drain_rate(rig.group("bulk", rig.nginx()), messages)
    latency = rig.latency(rig.group("fast", recorder), sends)
    check(len(recorder.read(broken.prefix)) == 1, "requests passed the open circuit")
    check(rig.count_deliveries(broken, "pending") == held, "deliveries behind the open circuit are missing")
    return Result(
        f"held = {held:,}; {messages:,} messages to nginx; {sends:,} sends at {SENDS_PER_SECOND} a second",
        [Figure("deliveries", rate, "/s"), *latency],
    )
