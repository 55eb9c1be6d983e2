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
    WAIT.with_default(30),
    *PLAIN_OUTPUTS,
]
# fmt: on


def main(arguments: list[str]) -> int:
    from gpudyno.cli.energy_call import EnergyCall
    from gpudyno.runner.sink import refuse_files_of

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
    refuse_files_of(command, outputs)
    call = EnergyCall(
        outputs,
        Path(flags.file) if flags.file else None,
        whole_node=flags.all,
        carbon_intensity=flags.carbon_intensity,
        shared=flags.shared_dir,
        wait=flags.wait,
    )
    if flags.save or flags.diff:
        return call.save() if flags.save else call.diff()
    return call.wrap(command) if wraps else call.counters()


def _parser() -> Parser:
    usage = "[OPTIONS] [--save [FILE] | --diff [FILE] | -- CMD...]"
    description = f"{SUMMARY} Without either, it prints what the counters hold."
    parser = Parser("energy", usage, description, FLAGS)
    text = "The state file. The default is a private one, named from the Slurm job."
    parser.add_argument("file", nargs="?", metavar="FILE", help=text)
    return parser
