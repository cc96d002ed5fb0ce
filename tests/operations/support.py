"""Reading metrics, and the programs of Prometheus."""

import contextlib
import json
import os
import shutil
import subprocess
import urllib.parse
import urllib.request

from tests.harness import ROOT, free_port, wait_for
from tests.harness.listener import Listener
from tests.harness.system import run

URL = "https://hooks.test/"
NO_RETRY = {"kind": "schedule", "delays": []}
LATE_RETRY = {"kind": "fixed", "delay": "1h"}
LONG_AGO = "now() - interval '10 days'"
ALERTS = ROOT / "docs/monitoring/alerts.yml"


def parse(text):
    """By series, without the prefix that all names have."""
    pairs = (line.removeprefix("hookline_").split(" ") for line in text.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, value in pairs}


def metrics(db):
    return parse(db.call("metrics"))


def wait_metric(db, series, value):
    wait_for(lambda: metrics(db).get(series) == value, f"{series} to be {value}")


def count(db, view):
    return db.value(f"SELECT count(*) FROM hookline.{view}")


def program(name):
    found = shutil.which(name, path=f"{ROOT}/.build/prometheus/usr/bin:{os.environ['PATH']}")
    assert found, f"there is no {name}; run scripts/setup.sh prometheus"
    return found


def promtool(*arguments, **options):
    return run([program("promtool"), *arguments], **options)


class MetricsPort(Listener):
    @property
    def config(self):
        return {"hookline.metrics_listen": self.address, "hookline.listen_database": self.db.name}

    def scrape(self):
        return self.request("GET", "/metrics")

    def health_status(self):
        try:
            return self.scrape().status
        except OSError:
            return None


class Prometheus:
    def __init__(self):
        self.address = f"127.0.0.1:{free_port()}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    @contextlib.contextmanager
    def scraping(self, target, directory):
        job = {"job_name": "hookline", "scrape_interval": "200ms", "static_configs": [{"targets": [target]}]}
        config = directory / "prometheus.yml"
        config.write_text(json.dumps({"scrape_configs": [job], "rule_files": [str(ALERTS)]}))
        options = [f"--config.file={config}", f"--web.listen-address={self.address}", "--log.level=warn"]
        with subprocess.Popen([program("prometheus"), *options, f"--storage.tsdb.path={directory}/data"]) as server:
            try:
                wait_for(self._has_scraped, "a first scrape", 60)
                yield self
            finally:
                server.kill()

    def query(self, expression):
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with self._opener.open(url) as response:
            return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]

    def _has_scraped(self):
        with contextlib.suppress(OSError):
            return self.query("up") == [1]
