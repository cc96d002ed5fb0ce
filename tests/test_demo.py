"""`make demo`, as it runs without a terminal."""

import re
import sys

from tests.harness import ROOT
from tests.harness.system import run


def test_the_demo_delivers_links_to_its_portal_and_leaves_nothing():
    printed = run([sys.executable, "-m", "scripts.demo"], cwd=ROOT).stdout

    assert re.findall(r"signature verified.*answering (\d+)", printed) == ["200", "503", "200"]
    assert re.search(r"http://127.0.0.1:\d+/portal/#hlp_", printed)
    directory = re.search(r"PostgreSQL \d+ in (\S+),", printed)[1]
    assert not (ROOT / directory).exists()
