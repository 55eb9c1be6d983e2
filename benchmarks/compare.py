"""How often a comparison cries wolf, and how often it catches a slowdown.

    python benchmarks/compare.py against|mpi|single|gpu [--busy] [--tries N] [--seconds S]

against  `run --against` on the CPU examples: unchanged, and with 10% more work.
mpi      `mpi --repeats` on a ping-pong: unchanged, and twice as slow.
single   Two single runs of the CPU examples, unchanged.
gpu      `run --against` on kernels of 5 us to 1 ms, each unchanged and 3% slower in one try.

Exits 1 if a target is missed.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import pairwise, permutations
from pathlib import Path
from statistics import median

from msgspec.structs import replace

import gpudyno
from gpudyno.comparison.conclusion import exit_status

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples/cpu_functions.py"
GPUDYNO = [sys.executable, "-m", "gpudyno"]
SECONDS_TO_CATCH = 60
MORE_WORK = {  # with the same declared amounts
    "np.ones(n, dtype), np.empty(n, dtype)": "np.ones(m := n*11//10, dtype), np.empty(m, dtype)",
    "2 * x.nbytes": "2 * n * x.itemsize",
    ".random(n)": ".random(n * 11 // 10)",
}
PING_PONGS = """
from gpudyno.suites.mpi.families import point_to_point


class Once(point_to_point.PingPong):
    name = "once"


class Twice(point_to_point.PingPong):
    name = "twice"

    def client(self, buffer):
        self.send(), self.receive(), self.send(), self.receive()

    def server(self, buffer):
        self.receive(), self.send(), self.receive(), self.send()
"""


def measured(folder, *arguments):
    """The run that this command stores."""
    path = folder / "run.json"
    path.unlink(missing_ok=True)
    done = subprocess.run([*GPUDYNO, *arguments, "-q", "--json", path], stdout=subprocess.DEVNULL)
    assert done.returncode in (0, 1)
    return gpudyno.load(path)


def copy_into(folder, source, changes=None):
    text = source.read_text()
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, new)
    folder.mkdir(exist_ok=True)
    (folder / source.name).write_text(text)
    return folder / source.name


def has_slower(comparison):
    return any(result.verdict == "slower" for result in comparison)


def seconds_to_catch(folder, file):
    """None if it is not caught. A verdict stands once it is settled, so the try ends there."""
    path, began = folder / "so-far.json", time.monotonic()
    path.unlink(missing_ok=True)
    flags = "--against", folder / "old", "--budget", str(SECONDS_TO_CATCH), "--json", path
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([*GPUDYNO, "run", file, *flags], **pipes) as process:
        for _ in process.stderr:  # a line follows each checkpoint
            if path.exists() and has_slower(gpudyno.load(path)):
                break
        process.terminate()
    return time.monotonic() - began if has_slower(gpudyno.load(path)) else None


def tally(what, count, tries, *, least=0.0, most=1.0):
    """Print a count, and say whether its share of the tries meets the target."""
    is_met = least <= count / tries <= most
    print(f"{'' if is_met else 'MISSED '}{what}: {count} of {tries}", flush=True)
    return is_met


def verdicts_of(comparisons):
    counts = Counter(r.verdict for one in comparisons for r in one if r.finding.metric == "time")
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())


def against(folder, options):
    copy_into(folder / "old", EXAMPLES)
    same = copy_into(folder / "unchanged", EXAMPLES)
    slow = copy_into(folder / "slow", EXAMPLES, MORE_WORK)
    seconds = options.seconds or SECONDS_TO_CATCH
    flags = "--against", folder / "old", "--budget", str(seconds)
    unchanged = [measured(folder, "run", same, *flags) for _ in range(options.tries)]
    print(f"Unchanged, in {seconds:g} s each: {verdicts_of(unchanged)}")
    alarms = sum(map(bool, map(exit_status, unchanged)))
    is_quiet = tally("False alarms", alarms, options.tries, most=1 / 20)
    times = [seconds_to_catch(folder, slow) for _ in range(options.tries)]
    if caught := [seconds for seconds in times if seconds and seconds <= SECONDS_TO_CATCH]:
        print(f"Caught after {median(caught):.1f} s in the median, and {max(caught):.1f} s at most")
    return tally("10% more work caught", len(caught), options.tries, least=19 / 20) and is_quiet


def mpi(folder, options):
    """Each run has both ping-pongs, and is compared with the run before it."""

    def only(name, run):
        own = [replace(r, benchmark="ping-pong") for r in run if r.benchmark.endswith(name)]
        return replace(run, results=own)

    (file := folder / "ping_pongs.py").write_text(PING_PONGS)
    flags = "-a", "size=[8,1024,65536,1048576]", "-N", "100", "--repeats", str(options.repeats)
    runs = [measured(folder, "mpi", file, *flags) for _ in range(options.tries + 1)]
    unchanged, slowed = (
        [gpudyno.compare(only("once", old), only(name, new)) for old, new in pairwise(runs)]
        for name in ("once", "twice")
    )
    ratios = [result.metrics["ratio"].value for one in slowed for result in one]
    print(f"With --repeats {options.repeats}, unchanged: {verdicts_of(unchanged)}")
    print(f"Slowed {median(ratios):.2f} times: {verdicts_of(slowed)}")
    is_quiet = tally("False alarms", sum(map(has_slower, unchanged)), options.tries, most=1 / 20)
    return tally("Caught", sum(map(has_slower, slowed)), options.tries, least=19 / 20) and is_quiet


def single(folder, options):
    """All ordered pairs of the runs are compared."""
    runs = [measured(folder, "run", EXAMPLES) for _ in range(options.tries)]
    statuses = [exit_status(gpudyno.compare(*pair)) for pair in permutations(runs, 2)]
    return tally("False alarms", statuses.count(1), len(statuses), most=2 / 100)


def gpu(folder, options):
    kernels = HERE / "compare_kernels.py"
    copy_into(folder / "old", kernels)
    new = copy_into(folder / "new", kernels, {"SLOWDOWN = 1.0": "SLOWDOWN = 1.03"})
    for side in "old", "new":
        shutil.copy(HERE / "kernels.cu", folder / side)
    flags = "--against", folder / "old", "--budget", str(options.seconds or 12)
    tries, cases = [], defaultdict(list)
    for _ in range(options.tries):
        tries.append(comparison := measured(folder, "run", new, *flags))
        print(comparison.notes[0], verdicts_of([comparison]), flush=True)
        for result in comparison:
            if result.finding.metric == "time":
                cases[result.title()].append(result)
    print(*(card.name for card in tries[0].gpus().values()), tries[0].versions)
    print("| Case | Time, us | Change | Slower | Unsure | Same |\n|---" + "|--:" * 5 + "|")
    for title, results in cases.items():
        old, ratio = (median(r.metrics[name].value for r in results) for name in ("old", "ratio"))
        seen = Counter(result.verdict for result in results)
        counts = " | ".join(str(seen[verdict]) for verdict in ("slower", "unsure", "same"))
        print(f"| {title} | {old * 1e6:.2f} | {ratio - 1:+.2%} | {counts} |")
    alarms = sum(has_slower(r for r in one if not r.params["changed"]) for one in tries)
    met = [tally("False alarms", alarms, options.tries, most=1 / 20)]
    for title, results in cases.items():
        if results[0].params["changed"]:
            caught = sum(result.verdict == "slower" for result in results)
            met.append(tally(f"Caught {title}", caught, options.tries, least=19 / 20))
    return all(met)


def main():
    targets = {target.__name__: target for target in (against, mpi, single, gpu)}
    parser = argparse.ArgumentParser(usage=__doc__.replace("%", "%%"))
    parser.add_argument("target", choices=targets)
    parser.add_argument("--busy", action="store_true", help="Keep a process spinning meanwhile.")
    parser.add_argument("--tries", type=int, default=20)
    parser.add_argument("--seconds", type=float, help="The budget of a try that runs to its end.")
    parser.add_argument("--repeats", type=int, default=20, help="The launches of each MPI run.")
    options, began = parser.parse_args(), time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if options.busy:
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        is_met = targets[options.target](folder, options)
    print(f"It took {time.monotonic() - began:.0f} s.")
    return not is_met


if __name__ == "__main__":
    sys.exit(main())
