"""gpudyno energy, also installed as gpu-energy"""

from pathlib import Path

from gpudyno.cli.flags import PLAIN_OUTPUTS, SHARED_DIR, WAIT, Flag, values_of
from gpudyno.cli.lean_parser import Parser
from gpudyno.errors import UsageError

SUMMARY = "Measure the energy of a job: between --save and --diff, or of a command."
# fmt: off
FLAGS = [
    Flag("save", "-s --save", bool, "Save the counters."),
    Flag("diff", "-p --diff", bool, "Print the change since the save."),
    Flag("all", "--all", bool, "Count other jobs' GPUs too."),
    Flag("carbon_intensity", "--carbon-intensity", float,
         "Add the CO2 of each total, at this many grams for a kWh.", "G_PER_KWH"),
    SHARED_DIR,
    WAIT.with_default(30).with_help(
        "Wait this long for a rank that gives no sign of life. Then leave the total to that rank."),
    *PLAIN_OUTPUTS,
]
# fmt: on


def main(arguments: list[str]) -> int:
    from gpudyno.cluster.rendezvous import shared_folder
    from gpudyno.energy.report import checked_intensity
    from gpudyno.jobs.energy import EnergyCall
    from gpudyno.runner.sink import Sink, refuse_files_of

    wraps = "--" in arguments
    split = arguments.index("--") if wraps else len(arguments)
    flags, command = _parser().parse(arguments[:split]), arguments[split + 1 :]
    outputs = values_of(PLAIN_OUTPUTS, vars(flags))
    if flags.save + flags.diff + wraps > 1:
        raise UsageError("give one of --save [FILE], --diff [FILE] and -- CMD")
    if flags.file is not None and not (flags.save or flags.diff):
        raise UsageError("put -- between the options and the command")
    if flags.file == "" or (wraps and not any(command[:1])):
        raise UsageError("the FILE or the command is empty")
    if flags.save and outputs:
        raise UsageError("--save gives no results to write: give outputs to --diff")
    if flags.shared_dir and not flags.shared_dir.is_dir():
        raise UsageError(f"--shared-dir {flags.shared_dir} is not a folder")
    refuse_files_of(command, outputs)
    file = Path(flags.file) if flags.file else None
    call = EnergyCall(
        sink=Sink(outputs, [file] if file else [], table=False),
        whole_node=flags.all,
        carbon_intensity=checked_intensity(flags.carbon_intensity),
        shared=shared_folder(flags.shared_dir),
        wait=flags.wait,
    )
    if flags.save or flags.diff:
        return call.save(file) if flags.save else call.diff(file)
    return call.wrap(command) if wraps else call.counters()


def _parser() -> Parser:
    usage = "[OPTIONS] [--save [FILE] | --diff [FILE] | -- CMD...]"
    description = (
        f"{SUMMARY} Without either, it prints what the counters hold. A command that fails sets "
        "the exit status. After one that succeeds, it is 1 if there is no sensor at all, "
        "a rank is missing, or an output cannot be written."
    )
    parser = Parser("energy", usage, description, FLAGS)
    text = "The state file. The default is a private one, named from the Slurm job."
    parser.add_argument("file", nargs="?", metavar="FILE", help=text)
    return parser
