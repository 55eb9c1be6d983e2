"""Running gpudyno as a user does."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

TESTS = Path(__file__).parent
ROOT = TESTS.parent
GPUDYNO = [sys.executable, "-m", "gpudyno"]


def execute(*command, env=None, **options):
    """With the tests' helpers importable."""
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path} | (env or {})
    arguments = list(map(str, command))
    return subprocess.run(
        arguments, capture_output=True, text=True, timeout=100, env=environment, **options
    )


def cli(*arguments, **options):
    return execute(*GPUDYNO, *arguments, **options)


def python(source, **options):
    return execute(sys.executable, "-c", textwrap.dedent(source), **options)


def write_benchmarks(folder, source, name="bench.py"):
    path = folder / name
    path.write_text("import gpudyno\n" + textwrap.dedent(source))
    return path


def assert_refused(done, cause):
    assert done.returncode == 2, done.stderr
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert done.stdout == ""
