"""Results to write, read and print."""

from itertools import combinations, product

from hypothesis import strategies as st

from gpudyno.results import model
from gpudyno.results.compare import compare

from scripted import US, Gpu, Work

text = st.text(st.characters(), max_size=8)
numbers = st.floats(allow_nan=False, allow_infinity=False)
bounds = st.none() | numbers
results = st.builds(
    model.Result,
    benchmark=text,
    params=st.dictionaries(text, st.booleans() | st.integers() | numbers | text, max_size=3),
    where=st.builds(model.Where, text, st.sampled_from(["cpu", "gpu:0"])),
    status=st.sampled_from(["ok", "partial", "skipped", "failed"]),
    reason=st.none() | text,
    notes=st.lists(text, max_size=2),
    metrics=st.dictionaries(
        st.just("time") | text,
        st.builds(model.Metric, numbers, st.sampled_from(["s", "1", "x", "B/s"]), bounds, bounds),
        max_size=3,
    ),
    samples=st.dictionaries(text, st.lists(numbers, max_size=3), max_size=2),
)
runs = st.builds(model.Run, command=st.lists(text), results=st.lists(results, max_size=3))


def scripted_run(microseconds=100, name="scale", **params):
    """One measured case and one skipped, on a scripted GPU."""
    measured = Gpu().measure(Work(lambda call: (microseconds + call % 3 * 0.03) * US))
    skipped = model.Result(benchmark=name, where=measured.where, status="skipped", reason="too big")
    for result, n in (measured, 2**20), (skipped, 2**40):
        result.benchmark, result.params, result.pow2_axes = name, {"n": n, **params}, ["n"]
    host = model.Host("node", gpus=[model.Gpu(name="Scripted GPU", index=0)])
    return model.Run(hosts=[host], results=[measured, skipped])


def case(name="k", params=None, time=1e-5, *, host="node", device="gpu:0", **fields):
    """A result with a time, 1% bounds and samples. `metrics` has more, as (value, unit)."""
    figures = {"time": (time, "s")} if time is not None else {}
    metrics = {
        metric: model.Metric(value, unit, value - abs(value) / 100, value + abs(value) / 100)
        for metric, (value, unit) in (figures | fields.pop("metrics", {})).items()
    }
    samples = {"time": [time * (0.97 + at * 7 % 13 / 200) for at in range(40)]} if figures else {}
    return model.Result(
        benchmark=name,
        params=params or {},
        where=model.Where(host, device),
        metrics=metrics,
        **{"samples": samples} | fields,
    )


def run_of(results, **fields):
    results = list(results)
    hosts = [model.Host(name) for name in dict.fromkeys(r.where.host for r in results)]
    return model.Run(hosts=hosts, results=results, **fields)


def sweep(name="scale", axis="n", kinds=("half", "single"), slowdown=1.0):
    """Bandwidth that nears a peak of 4 TB/s, with energy."""
    for weight, kind in enumerate(kinds, 1):
        for n in 2**16, 2**20, 2**24, 2**28:
            time = (3e-6 + n * weight / 3.5e12) * (slowdown if n > 2**20 else 1)
            rate = n * weight / time
            metrics = {
                "bytes_per_second": (rate, "B/s"),
                "utilization": (rate / 4e12, "1"),
                "energy": (time * (150 + rate / 1e10), "J"),
            }
            yield case(name, {axis: n, "kind": kind}, time, metrics=metrics, pow2_axes=[axis])


def links(hosts, slow):
    """Judged pairs of nodes. Those with `slow` fail, and the first has no figure."""
    for number, (first, second) in enumerate(combinations(hosts, 2)):
        is_slow = slow in (first, second)
        yield case(
            "mpi.sendrecv",
            {"size": 8, "peer": second},
            (9e-6 if is_slow else 2e-6 + number % 5 * 2e-8) if number else None,
            host=first,
            device="cpu",
            verdict="fail" if is_slow else "pass" if number else "skipped",
            finding=model.Finding("time", "the other links' 2 us", "Look at its cable." * is_slow),
        )


def traces(hosts):
    for number, host in enumerate(hosts):
        watts = [120 + (500 - 30 * number % 200) * (5 < at < 30) for at in range(40)]
        yield case(
            "energy",
            {"kind": "gpu", "sensor": f"GPU-{number}"},
            None,
            host=host,
            metrics={"energy": (sum(watts) / 4, "J")},
            samples={"elapsed": [at / 4 for at in range(1, 41)], "power": watts},
        )


def overlaps():
    for size, compute in product([8, 2**10, 2**20], [0, 10, 1000]):
        metrics = {"overlap_ratio": (compute / (size + compute), "x")} if compute else {}
        yield case("mpi.overlap_recv", {"size": size, "compute_us": compute}, metrics=metrics)


def affinities():
    for gpu, node in product(range(4), range(2)):
        score = {"score": (110e9 if gpu // 2 == node else 80e9, "B/s")} if gpu + node < 4 else {}
        yield case("affinity.score", {"node": node}, None, device=f"gpu:{gpu}", metrics=score)


def every_kind(name="scale"):
    """A run with every kind of chart, in which `name` stands wherever users choose one."""
    old, new = (run_of(sweep(name, name, (name, "b"), slowdown)) for slowdown in (1, 1.1))
    hosts = [name, "n2", "n3", "n10"]
    results = [*new.results, *links(hosts, "n3"), *traces(hosts), *overlaps(), *affinities()]
    results[0].notes, results[0].metrics[name] = [name], model.Metric(1, name)
    results += compare(old, new).results
    return run_of(results, command=[name], notes=[name], versions={name: name})
