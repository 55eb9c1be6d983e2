"""gpudyno bind"""

import signal
from argparse import REMAINDER
from pathlib import Path

from gpudyno.cli.flags import ROOT, Flag
from gpudyno.cli.lean_parser import Parser
from gpudyno.errors import UsageError

SUMMARY = "Start one rank of a job on its GPU, with the CPUs, memory and adapter near that."


def _gpus_per_rank(count: int) -> int:
    if count < 1:
        raise UsageError("--gpus-per-rank must be 1 or more")
    return count


def _adapters(policy: str) -> str:
    if policy not in ("auto", "nearest", "off"):
        raise UsageError(f"--adapters must be auto, nearest or off, not {policy!r}")
    return policy


# fmt: off
FLAGS = [
    Flag("affinity", "--affinity", Path,
         "Take each GPU's CPUs from this file, which gpudyno affinity writes.", "FILE"),
    ROOT,
    Flag("ranks", "--ranks", int, "Plan for N ranks on the node, if no launcher says.", "N"),
    Flag("gpus_per_rank", "--gpus-per-rank", int, "Give each rank N GPUs.", "N",
         _gpus_per_rank, default=1),
    Flag("adapters", "--adapters", str,
         "Keep each rank to its nearest network adapter: where that is known to be safe (auto), "
         "wherever there is one (nearest), or never (off).", "POLICY", _adapters, default="auto"),
    Flag("strict_memory", "--strict-memory", bool, "Take no far memory, even if the near is full."),
    Flag("dry_run", "--dry-run", bool, "Print the plan, and run nothing."),
    Flag("slurm", "--slurm", bool, "Print the plan as a list for srun's --cpu-bind=mask_cpu."),
    Flag("verbose", "-v --verbose", bool, "Say what was bound."),
]
# fmt: on


def main(arguments: list[str]) -> int:
    from gpudyno.jobs.bind import BindCall

    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and so would the command
        signal.signal(number, signal.SIG_DFL)
    parser = Parser("bind", "[OPTIONS] -- CMD...", SUMMARY, FLAGS)
    parser.add_argument("command", nargs=REMAINDER, metavar="CMD", help="The rank's command.")
    flags = parser.parse(arguments)
    command = flags.command[1:] if flags.command[:1] == ["--"] else flags.command
    planning = flags.dry_run or flags.slurm
    if not (planning or any(command[:1])):
        raise UsageError("give the command to start, as in: gpudyno bind -- ./program")
    if command and flags.slurm and not flags.dry_run:
        raise UsageError("--slurm only prints a plan: leave it out to start the command")
    call = BindCall(
        flags.root,
        flags.affinity,
        flags.ranks,
        planning=planning,
        gpus_per_rank=flags.gpus_per_rank,
        adapters=flags.adapters,
    )
    if not planning:
        return call.start(command, strict_memory=flags.strict_memory, verbose=flags.verbose)
    call.print_masks() if flags.slurm else call.print_plan()
    return 0
