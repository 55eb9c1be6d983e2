"""Completion in a real bash."""

import os
import sys

import pytest

from commands import execute


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("gpudyno t", ["topo", "transfer"]),
        ("gpudyno show --ht", ["--html"]),
        ("gpudyno energy --s", ["--save", "--shared-dir"]),
        ("gpudyno bind --dr", ["--dry-run"]),
    ],
)
def test_bash_completes_commands_and_flags(tmp_path, line, offered):
    program = tmp_path / "gpudyno"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m gpudyno "$@"\n')
    program.chmod(0o755)
    script = f"""
        eval "$(gpudyno --show-completion)"
        COMP_WORDS=({line}) COMP_CWORD={line.count(" ")}
        _gpudyno_completion gpudyno
        echo "${{COMPREPLY[@]}}"
    """
    done = execute("bash", "-c", script, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert done.stdout.split() == offered, done.stderr
