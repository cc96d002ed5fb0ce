"""What Hookline is measured against: a job queue in the same cluster, whose task sends the webhook."""

import contextlib
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from tests.harness import Cluster, Database
from tests.harness.system import clean_environment, run

from .measure import Figure, latency_figures, rate_since, timed_sends
from .receivers import Arrival, Arrivals
from .rig import BODY, WARM_UP_SENDS, check

NAME = "graphile-worker"
OPTIONS = {"concurrentJobs": 64, "localQueue": {"size": 500}, "completeJobBatchDelay": 0}
SCRIPT = Path(__file__).parent / "graphile/worker.js"
NODE_MODULES = Path(__file__).parent.parent / ".build/graphile/node_modules"
PATH = "/fast/graphile"


def describe() -> str:
    package = NODE_MODULES / NAME / "package.json"
    if not package.exists():
        raise FileNotFoundError(f"{NAME} is missing: run `scripts/setup.sh graphile`, or pass --no-alternative")
    version, node = json.loads(package.read_text())["version"], run(["node", "--version"]).stdout.strip()
    return f"{NAME} {version} on Node.js {node}, {json.dumps(OPTIONS)}, undici, no history"


class Graphile:
    """A worker process that has installed its schema, and takes no job before start()."""

    def __init__(self, db: Database, receiver: Arrivals, process: subprocess.Popen[str]) -> None:
        self.db = db
        self._receiver = receiver
        self._process = process
        self._expect("ready")

    def _expect(self, word: str) -> None:
        assert self._process.stdout
        check(self._process.stdout.readline().strip() == word, f"{NAME} did not start")

    @staticmethod
    def add_job(body: str) -> str:
        """A query that adds one job and returns its id; `body` is the placeholder of the request's body."""
        return f"SELECT id FROM graphile_worker.add_job('webhook', json_build_object('body', CAST({body} AS text)))"

    def start(self) -> None:
        print(file=self._process.stdin, flush=True)
        self._expect("running")

    def wait_delivered(self, count: int) -> list[Arrival]:
        arrivals = self._receiver.wait(count, PATH)
        self.db.wait("SELECT NOT EXISTS (SELECT FROM graphile_worker.jobs)", timeout=120)
        return arrivals

    def drain_rate(self, messages: int) -> float:
        """It has no pause, so the clock starts once it is running. It also gets fresh planner statistics."""
        self.db.execute(
            """SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
                   SELECT ('webhook', json_build_object('body', %s::text), NULL, NULL, NULL, NULL, NULL, NULL)
                          ::graphile_worker.job_spec
                   FROM generate_series(1, %s::int)))""",
            [BODY, messages],
        )
        self.db.execute("VACUUM ANALYZE")
        self.db.execute("CHECKPOINT")
        self.start()
        started = time.time()
        return rate_since(started, self.wait_delivered(messages))

    def latency(self, count: int) -> list[Figure]:
        self.start()
        commits = timed_sends(self.db, self.add_job("%s"), [BODY], WARM_UP_SENDS + count)
        return latency_figures(commits[WARM_UP_SENDS:], self.wait_delivered(len(commits)))


@contextlib.contextmanager
def graphile(cluster: Cluster, receiver: Arrivals) -> Iterator[Graphile]:
    db = cluster.create_database(extension=False)
    db.execute(f"ALTER DATABASE {db.name} SET jit = off")
    address = f"postgres://{db.user}@{quote(str(cluster.directory), safe='')}:{cluster.port}/{db.name}"
    command = ["node", str(SCRIPT), receiver.origin + PATH, json.dumps({**OPTIONS, "connectionString": address})]
    env = clean_environment() | {"NODE_PATH": str(NODE_MODULES), "NODE_ENV": "production", "NO_LOG_SUCCESS": "1"}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Graphile(db, receiver, process)
        finally:
            process.kill()
