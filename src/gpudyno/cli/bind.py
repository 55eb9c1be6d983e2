"""gpudyno bind"""

import signal
from argparse import REMAINDER
from pathlib import Path

from gpudyno.cli.parser import Parser
from gpudyno.errors import UsageError

SUMMARY = "Start one rank of a job on its GPU, and on the CPUs and memory near that."


def main(arguments: list[str]) -> int:
    from gpudyno.cli.bind_call import BindCall

    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and so would the command
        signal.signal(number, signal.SIG_DFL)
    flags = new_parser().parse_args(arguments)
    command = flags.command[1:] if flags.command[:1] == ["--"] else flags.command
    planning = flags.dry_run or flags.slurm
    if not (planning or any(command[:1])):
        raise UsageError("give the command to start, as in: gpudyno bind -- ./program")
    if command and flags.slurm and not flags.dry_run:
        raise UsageError("--slurm only prints a plan: leave it out to start the command")
    call = BindCall(flags.root, flags.affinity, flags.ranks, planning=planning)
    if not planning:
        return call.start(command, strict_memory=flags.strict_memory, verbose=flags.verbose)
    call.print_masks() if flags.slurm else call.print_plan()
    return 0


def new_parser() -> Parser:
    parser = Parser("bind", "[OPTIONS] -- CMD...", SUMMARY)
    add = parser.add_argument
    add("command", nargs=REMAINDER, metavar="CMD", help="The rank's command.")
    add("--affinity", type=Path, metavar="FILE", help="Each GPU's CPUs, from gpudyno affinity.")
    add("--root", type=Path, metavar="DIR", help="Read another machine's sys/ and proc/ from here.")
    add("--ranks", type=int, metavar="N", help="The ranks on this node, where no launcher says.")
    add(
        "--strict-memory", action="store_true", help="Take no far memory, even if the near is full."
    )
    add("--dry-run", action="store_true", help="Print the plan, and run nothing.")
    add("--slurm", action="store_true", help="Print it as srun's --cpu-bind=mask_cpu: list.")
    add("-v", "--verbose", action="store_true", help="Say what was bound.")
    return parser
