"""The supervised child, forked and fresh."""

import signal

import pytest

from gpudyno import clock

from commands import python

WORK = """
import ctypes, os, signal, sys, time
from gpudyno import UsageError

def work(statement, parent):
    exec(statement)

def sleeps():
    ctypes.PyDLL(None).sleep(600)

def forks(parent):
    is_copy = not os.fork()
    if not is_copy:
        os.wait()
    parent.tell(is_copy)
"""
SUPERVISE = """
from functools import partial
import signal, sys, own
from gpudyno.runner.messages import Silence
from gpudyno.runner.process import Child

def supervise(statement, timeout=60, **options):
    child = Child(partial(own.work, statement), timeout, **options)
    try:
        for message in child.messages():
            if not isinstance(message, Silence):
                print(message, end=" ")
                child.answer(7)
        print("returned")
    except BaseException as error:
        print(type(error).__name__, getattr(error, "cause", "-"), error)
    child.kill()
"""
ENDINGS = {
    "parent.tell(parent.ask(1) + 1)": "1 8 returned",
    "print('noise')": "returned",
    "forks(parent)": "False returned",
    "raise UsageError('no')": "UsageError - no",
    "raise KeyboardInterrupt": "KeyboardInterrupt - ",
    "1 / 0": "ChildError error ZeroDivisionError: division by zero (own.py, line 6)",
    "sys.exit(0)": "ChildError error SystemExit: 0 (own.py, line 6)",
    "os._exit(0)": "ChildError crashed exited early, with status 0",
    "os.kill(os.getpid(), 9)": "ChildError crashed crashed with signal 9 (Killed)",
}


def supervise(folder, source):
    (folder / "own.py").write_text(WORK)
    return python(SUPERVISE + source, env={"PYTHONPATH": str(folder), "PYTHONUNBUFFERED": ""})


@pytest.mark.parametrize("fresh", [False, True])
def test_every_ending_is_named(tmp_path, fresh):
    source = f"for statement in {list(ENDINGS)}: supervise(statement, fresh={fresh})"
    done = supervise(tmp_path, source)
    assert done.stdout.splitlines() == list(ENDINGS.values())
    assert done.stderr == "noise\n"


def test_a_hang_in_c_is_named_with_its_line(tmp_path):
    done = supervise(tmp_path, "supervise('sleeps()', 0.5)")
    assert "ChildError hung stuck: no progress in 0.5 s at own.py, line 9" in done.stdout


def test_pulses_outlast_the_timeout(tmp_path):
    source = "supervise('for _ in range(75): time.sleep(0.02); parent.pulse()', 1)"
    assert supervise(tmp_path, source).stdout == "returned\n"


def test_an_ignored_sigchld_hides_no_death(tmp_path):
    source = f"signal.signal({signal.SIGCHLD}, signal.SIG_IGN); supervise('os._exit(3)')"
    assert "status 3" in supervise(tmp_path, source).stdout


def test_a_pause_uses_up_no_time_limit(monkeypatch):
    times = iter([0, 1, 5000, 5001, 5002])
    monkeypatch.setattr(clock, "now", lambda: next(times))
    limit = clock.Countdown(4)
    assert [limit.is_over() for _ in range(4)] == [False, False, False, True]
