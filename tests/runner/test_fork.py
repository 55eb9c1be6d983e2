import pytest

from commands import python


@pytest.mark.parametrize(
    ("work", "status", "said"),
    [
        ("print('after', end=' ')", 0, "after "),
        ("1 / 0", 1, ""),
        ("sys.exit()", 1, ""),
        ("os.kill(os.getpid(), 9)", -9, ""),
    ],
)
def test_a_fork_gives_its_status_and_repeats_nothing(work, status, said):
    source = f"""
        import os, signal, sys
        from gpudyno.runner.fork import Fork
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        print("before", end=" ")
        print(Fork(lambda: {work}).status(within=60))
    """
    done = python(source, env={"PYTHONUNBUFFERED": ""})
    assert done.stdout == f"before {said}{status}\n"
    assert ("Traceback" in done.stderr) == (status == 1)


def test_a_fork_that_outlasts_its_kill_does_not_hold_the_parent():
    done = python("""
        import os, time
        from gpudyno.runner.fork import Fork
        os.kill = lambda *_: None
        fork = Fork(lambda: time.sleep(1000))
        fork.kill()
        print(fork.status(within=0.05))
    """)
    assert (done.returncode, done.stdout) == (0, "None\n")


def test_a_fork_needs_no_standard_streams():
    done = python("""
        import sys
        from gpudyno.runner.fork import Fork
        sys.stdout = sys.stderr = None
        sys.exit(7 + Fork(list).status(within=60))
    """)
    assert done.returncode == 7
