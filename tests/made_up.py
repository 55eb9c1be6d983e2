"""Results to write, read and print."""

from hypothesis import strategies as st

from gpudyno.results import model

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
