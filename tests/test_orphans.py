"""A child left behind would hold a GPU, and the pipes of whoever waits for our output."""

import os
import signal
import sys

import pytest

from commands import python, write_benchmarks

# Each child kills its parent just before it asks for the signal.
LATE = """
import ctypes, os, signal, time

def late(library, *arguments):
    os.kill(parent := int(os.environ["PARENT"]), signal.SIGKILL)
    while os.getppid() == parent:
        time.sleep(0.01)
    print("late", flush=True)
    return library["prctl"](*arguments)

ctypes.CDLL.prctl = late
"""


@pytest.mark.parametrize(
    "start",
    [
        "worker.start_early('bench')",
        "worker.Worker([Path('bench.py')], 'cpu', {}, 60).start()",
        "Child(lambda _: __import__('bench'), 60)",
        "subprocess.Popen(['echo', 'orphan'], preexec_fn=partial(die_with, me))",
    ],
    ids=["early worker", "worker with a request", "rank", "launcher"],
)
def test_a_child_ends_if_its_parent_was_killed_while_it_started(tmp_path, start):
    (tmp_path / "sitecustomize.py").write_text(LATE)
    write_benchmarks(tmp_path, "print('orphan')")
    source = f"""
        import os, signal, subprocess, sys
        from functools import partial
        from pathlib import Path
        from gpudyno.orphans import die_with
        from gpudyno.runner import worker
        from gpudyno.runner.process import Child
        os.environ["PARENT"] = str(me := os.getpid())
        {start}
        signal.pause()
    """
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = python(source, env={"PYTHONPATH": path}, cwd=tmp_path)
    assert done.returncode == -signal.SIGKILL
    assert done.stdout + done.stderr == "late\n"


def test_a_worker_behind_a_wrapper_script_is_no_orphan(tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/bash\n"{sys.executable}" "$@"\nexit')
    wrapper.chmod(0o755)
    write_benchmarks(tmp_path, "@gpudyno.benchmark()\ndef idle(state): pass")
    source = """
        import sys
        from pathlib import Path
        from gpudyno.runner.worker import Worker
        sys.executable = "./python"
        print(len(Worker([Path("bench.py")], "cpu", {}, 60).start()))
    """
    assert python(source, cwd=tmp_path).stdout == "1\n"


def test_descendants_end_with_the_block_but_not_daemons_or_older_children():
    done = python("""
        import subprocess
        from gpudyno.orphans import ending_descendants
        def start(**options):
            return subprocess.Popen(["sleep", "60"], **options)
        older = start()
        with ending_descendants():
            daemon = start(start_new_session=True)
            subprocess.run(["sh", "-c", "trap '' TERM; sh -c 'sleep 1000; true' &"])
        print(older.poll(), daemon.poll())
        older.kill(), daemon.kill()
    """)
    assert done.stdout == "None None\n"
