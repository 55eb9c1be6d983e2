"""gpudyno energy, also installed as gpu-energy"""

from pathlib import Path

from gpudyno.cli.parser import Parser
from gpudyno.errors import UsageError

SUMMARY = "The energy of a job: between --save and --diff, or of a command."
_OUTPUTS = ("json", "csv", "md", "html")


def main(arguments: list[str]) -> int:
    from gpudyno.cli.energy_call import EnergyCall
    from gpudyno.runner.sink import refuse_files_of

    wraps = "--" in arguments
    split = arguments.index("--") if wraps else len(arguments)
    flags, command = new_parser().parse_args(arguments[:split]), arguments[split + 1 :]
    outputs = {kind: path for kind in _OUTPUTS if (path := getattr(flags, kind)) is not None}
    if flags.save + flags.diff + wraps > 1:
        raise UsageError("give one of --save [FILE], --diff [FILE] and -- CMD")
    if flags.file is not None and not (flags.save or flags.diff):
        raise UsageError("put -- between the options and the command")
    if flags.file == "" or (wraps and not any(command[:1])):
        raise UsageError("the FILE or the command is empty")
    if flags.save and outputs:
        raise UsageError("--save gives no results to write: give outputs to --diff")
    if not 2 <= flags.wait < 1e6:
        raise UsageError("--wait must be 2 seconds or more")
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


def new_parser() -> Parser:
    usage = "[OPTIONS] [--save [FILE] | --diff [FILE] | -- CMD...]"
    parser = Parser("energy", usage, f"{SUMMARY} Without either it prints what the counters hold.")
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="The state file. [one named from the Slurm job]")
    add("-s", "--save", action="store_true", help="Save the counters.")
    add("-p", "--diff", action="store_true", help="Print the change since the save.")
    add("--all", action="store_true", help="Count other jobs' GPUs too.")
    add("--carbon-intensity", type=float, metavar="G_PER_KWH", help="Add the CO2 that this gives.")
    add("--shared-dir", type=Path, metavar="DIR", help="Where ranks meet. [the submit folder]")
    add(
        "--wait", type=float, default=30, metavar="SECONDS", help="The wait for a silent rank. [30]"
    )
    add("--json", metavar="PATH", help="Write the result file. A PATH of - is standard output.")
    add("--csv", metavar="PATH", help="Write one CSV table.")
    add("--md", "--markdown", metavar="PATH", help="Write Markdown tables.")
    add("--html", metavar="PATH", help="Write a report with charts, as one HTML file.")
    return parser
