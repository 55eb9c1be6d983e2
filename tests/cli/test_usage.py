"""Help, and bad usage, which is told once however many ranks there are."""

import pytest

from commands import GPUDYNO, assert_refused, cli, execute
from rigs import require_programs


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("rn", "No such command 'rn'"),
        ("run --bogus", "see gpudyno run --help"),
        ("check --wait 1", "--wait must be 2 seconds or more"),
        ("energy --wait 1", "--wait must be 2 seconds or more"),
        ("mpi --hang-timeout inf", "--hang-timeout must be a finite number"),
        ("bind --root --dry-run", "--root"),
        ("topo --root --json", "--root needs a value"),
    ],
)
def test_bad_usage_is_told_once_under_a_launcher(tmp_path, line, cause):
    require_programs("mpiexec.mpich")
    assert_refused(execute("mpiexec.mpich", "-n", 2, *GPUDYNO, *line.split(), cwd=tmp_path), cause)
    assert list(tmp_path.iterdir()) == []


def test_ranks_that_are_wrong_in_different_ways_are_each_heard(tmp_path):
    require_programs("mpiexec.mpich")
    script = 'exec "$@" --bad$((PMI_RANK > 0))'
    launch = "mpiexec.mpich", "-n", 3, "sh", "-c", script, "sh", *GPUDYNO, "energy"
    lines = execute(*launch, cwd=tmp_path).stderr.splitlines()
    assert sorted(line.split()[3] for line in lines) == ["--bad0:", "--bad1:"]


def test_the_list_of_commands_has_whole_sentences():
    listed = cli("--help").stdout.partition("Commands:")[2]
    assert "bind" in listed
    assert "..." not in listed


def test_help_gives_each_commands_own_default():
    for command, end, default in ("energy", "that rank", 30), ("check", "without it", 60):
        words = " ".join(cli(command, "--help").stdout.split())
        assert f"{end}. The default is {default}." in words
