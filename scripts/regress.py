"""Runs pg_regress/ on a throwaway server that does not preload the library."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness import ROOT, Cluster, Install

EXAMPLES = ROOT / "pg_regress"


def run_examples(output: Path) -> bool:
    names = sorted((path.stem for path in EXAMPLES.glob("sql/*.sql")), key=lambda name: (name != "install", name))
    for name in names:
        # pg_regress gives up at an example that has no expected output yet.
        (EXAMPLES / f"expected/{name}.out").open("a").close()
    with Install() as install, Cluster(install, {"shared_preload_libraries": None}) as cluster:
        cluster.start()
        pg_regress = install.pkglibdir / "pgxs/src/test/regress/pg_regress"
        options = [f"--bindir={install.bindir}", f"--inputdir={EXAMPLES}", f"--outputdir={output}", "--encoding=UTF8"]
        passed = subprocess.run([str(pg_regress), *options, *names], env=cluster.tool_env()).returncode == 0
        if cluster.crashes():
            sys.exit(cluster.log())
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accept", action="store_true", help="take the output as the expected output")
    accept = parser.parse_args().accept
    with tempfile.TemporaryDirectory(prefix="hookline-regress-") as folder:
        output = Path(folder)
        if run_examples(output):
            return
        print((output / "regression.diffs").read_text())
        if not accept:
            sys.exit("If these differences are intended, run `make accept`.")
        shutil.copytree(output / "results", EXAMPLES / "expected", dirs_exist_ok=True)


if __name__ == "__main__":
    main()
