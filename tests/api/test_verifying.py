"""A kernel for each way of fooling a timer, and honest ones that must pass, in each framework."""

import threading
import time
from collections import OrderedDict
from dataclasses import make_dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpudyno
from gpudyno import MeasurementError, UsageError
from gpudyno.api.measure import measure_functions
from gpudyno.api.rates import add_throughput
from gpudyno.api.timing import Keywords
from gpudyno.engine.metrics import Throughput
from gpudyno.engine.verify.closeness import Closeness
from gpudyno.errors import Cause, WrongDataError
from gpudyno.results.hardware import Gpu

from commands import python
from scripted import US, Work
from scripted import Gpu as ScriptedGpu
from threaded_ranks import on_ranks

FRAMEWORKS = [
    "numpy cpu",
    "torch cpu",
    "jax cpu",
    *(pytest.param(f"{name} gpu", marks=pytest.mark.gpu) for name in ("torch", "cupy", "jax")),
]
RANDOM = np.random.default_rng(0)


@pytest.fixture(params=FRAMEWORKS)
def on(request):
    """A framework on a device: its functions, `array`, `cast`, `address` and `measure`."""
    name, device = request.param.split()
    module = pytest.importorskip(name)
    if name == "torch":
        place = "cpu" if device == "cpu" else "cuda"
        array, xp = lambda values: module.tensor(values, device=place), module
        cast, address = lambda x, dtype: x.to(getattr(module, dtype)), module.Tensor.data_ptr
    elif name == "jax":
        array, xp = (
            lambda values: module.device_put(values, module.devices(device)[0]),
            module.numpy,
        )
        cast, address = lambda x, dtype: x.astype(dtype), lambda x: x.unsafe_buffer_pointer()
    else:
        array, xp, cast = module.array, module, lambda x, dtype: x.astype(dtype)
        address = (lambda x: x.ctypes.data) if name == "numpy" else (lambda x: x.data.ptr)

    def make(*shape):
        return array(RANDOM.standard_normal(shape or (64, 32), np.float32))

    def measure(function, **keywords):
        keywords = {"reference": xp.exp, "inputs": make, "target_samples": 12} | keywords
        return gpudyno.measure(function, device=device, batch_target_time=1e-4, **keywords)

    return SimpleNamespace(**locals())


def writable(on):
    if on.name == "jax":
        pytest.skip("JAX's arrays cannot be written")


def caught(on, kernel, reason, **keywords):
    with pytest.raises(MeasurementError, match=reason) as error:
        on.measure(kernel, **keywords)
    assert error.value.cause is Cause.WRONG_DATA


def test_a_right_kernel_keeps_its_largest_error_and_its_loop(on):
    result = on.measure(lambda x: on.xp.exp(x / 2) ** 2)
    assert 0 < result.metrics["largest_error"].value < 1e-4
    assert (result.status, "loop_time" in result.metrics) == ("ok", True)


def test_a_wrong_value_is_named_with_its_place_and_distance(on):
    offset = np.zeros((64, 32), np.float32)
    offset[3, 17] = 2
    offset = on.array(offset)
    caught(on, lambda x: on.xp.exp(x) + offset, r"output\[3, 17\] is .* They differ by 2, and rtol")


def test_an_output_cached_by_shape(on):
    cache = {}
    caught(on, lambda x: cache.setdefault(x.shape, on.xp.exp(x)) + 0, "differ by")


def test_an_output_cached_by_address(on):
    writable(on)
    cache, held = {}, []

    def kernel(x):
        held.append(x)  # so that no allocator gives the address again
        return cache.setdefault(on.address(x), on.xp.exp(x)) + 0

    caught(on, kernel, "differ by")


def test_a_kernel_that_keeps_its_first_address(on):
    first = []
    caught(on, lambda x: first.append(x) or on.xp.exp(first[0]), "differ by")


@pytest.mark.parametrize("right_calls", [3, 30])
def test_right_only_on_the_first_calls(on, right_calls):
    calls = iter(range(10**9))
    kernel = lambda x: on.xp.exp(x) if next(calls) < right_calls else x + 1  # noqa: E731
    caught(on, kernel, "differ by", target_samples=40)


def test_inputs_overwritten(on):
    writable(on)

    def kernel(x):
        x[...] = 0  # on which the reference would agree
        return on.xp.exp(x)

    caught(on, kernel, r"after the call, inputs\[0\]\[\d+, \d+\] is 0,")


def test_a_tolerance_excuses_no_overwritten_input_and_no_skipped_update(on):
    writable(on)

    def step(x, by=1e-3):
        x += by
        return x * 0

    caught(on, step, "reference must do so too", reference=lambda x: x * 0, atol=0.01)
    caught(on, lambda x: x * 0, r"after the call, inputs\[0\]", reference=step, atol=0.01)
    assert "loop_time" not in on.measure(partial(step, by=2e-3), reference=step, atol=0.01).metrics


def test_memory_left_over_from_the_reference(on):
    writable(on)
    x = on.make()

    def reference(x=x):
        return on.xp.exp(x) + 0  # its first array is freed with the right values in it

    def kernel(x=x):
        on.xp.sin(x[:2])
        return on.xp.empty_like(x)

    caught(on, kernel, "the reference's is", reference=reference)
    caught(on, kernel, "the reference's is", reference=reference, inputs=None)


def test_a_buffer_that_is_written_only_once(on):
    writable(on)
    x, out, calls = on.make(), on.make(), iter(range(10**9))

    def kernel():
        on.xp.sin(x)
        return out if next(calls) else on.xp.exp(x, out=out)

    caught(on, kernel, "is nan", reference=lambda: on.xp.exp(x), inputs=None)


def test_a_lazy_tensor(on):
    class Proxy:
        def __init__(self, x):
            self.x = on.xp.sin(x)

        def __array__(self, *_, **__):
            return np.exp(self.x)

    caught(on, Proxy, "is a Proxy, and not an array")
    if on.name in ("numpy", "torch"):
        lazy = type("Lazy", (type(on.make()),), {})
        view = "view" if on.name == "numpy" else "as_subclass"
        caught(on, lambda x: getattr(on.xp.exp(x), view)(lazy), "is a Lazy, a subclass")


@pytest.mark.parametrize(("kind", "reader"), [(tuple, "__iter__"), (dict, "items")])
def test_a_lazy_container(kind, reader):
    pack = lambda x: kind({"y": x} if kind is dict else [x])  # noqa: E731
    read = lambda own: getattr(pack(np.exp(own.x)), reader)()  # noqa: E731
    lazy = type("Lazy", (kind,), {reader: read})()

    def kernel(x):
        lazy.x = x
        return lazy

    with pytest.raises(MeasurementError, match="is a Lazy, a subclass"):
        on_cpu(kernel, reference=lambda x: pack(np.exp(x)), inputs=RANDOM.random)


@pytest.mark.parametrize("delay", [0, 0.002])
def test_work_on_a_late_thread(on, delay):
    writable(on)
    if on.device == "cpu" and not delay:
        pytest.skip("on the CPU, such a thread may be done before the call returns")
    threads = []

    def kernel(x):
        out = x + 0
        threads.append(threading.Timer(delay, lambda: on.xp.exp(x, out=out)))
        threads[-1].start()
        return out

    caught(on, kernel, "wrong output")
    for thread in threads:
        thread.join()


def test_lower_precision(on):
    caught(on, lambda x: on.cast(on.xp.exp(on.cast(x, "float16")), "float32"), "differ by")
    caught(on, lambda x: on.cast(on.xp.exp(x), "float16"), "is float16, and the reference's is")
    as_float = {"reference": lambda x: float(x.max())}
    caught(on, lambda x: on.cast(x.max(), "float16"), "is float16, and the reference's", **as_float)
    on.measure(lambda x: x.max() * (1 + 1e-6), **as_float)
    loose = on.measure(lambda x: on.cast(on.cast(on.xp.exp(x), "float16"), "float32"), rtol=1e-3)
    assert loose.metrics["largest_error"].value > 1e-4


def test_nan(on):
    caught(on, lambda x: on.xp.where(x > 2, float("nan"), on.xp.exp(x)), "is nan, and the")


def test_small_outputs_are_not_taken_for_zeros(on):
    caught(on, lambda x: x * 0, "differ by", reference=lambda x: on.xp.exp(x) * 1e-9)


def test_sums_in_another_order_pass(on):
    def in_halves(a, b):
        return (a[:, :2048, None] * b[:2048]).sum(1) + (a[:, 2048:, None] * b[2048:]).sum(1)

    def at_once(a, b):
        return (a[:, :, None] * b).sum(1)

    on.measure(in_halves, reference=at_once, inputs=lambda: (on.make(4, 4096), on.make(4096, 4)))


def test_tuples_and_dicts_in_and_out(on):
    def kernel(x, more, scale=1):
        return x * 2, {"sum": (x + more["y"]).sum(0) * scale, "positive": x > 0}

    keywords = {"reference": kernel, "inputs": lambda: (on.make(), {"y": on.make()})}
    assert on.measure(kernel, **keywords).metrics["largest_error"].value == 0
    caught(on, lambda x, more: kernel(x, more, 2), r"output\[1\]\['sum'\]\[\d+\] is", **keywords)
    caught(on, lambda x, more: x * 2, "returns output, and the reference returns", **keywords)


def test_work_in_place_gets_new_inputs_for_each_call_and_no_loop(on):
    writable(on)
    in_place = lambda x: on.xp.sin(x, out=x)  # noqa: E731
    result = on.measure(in_place, reference=in_place)
    assert "loop_time" not in result.metrics
    caught(on, on.xp.sin, r"after the call, inputs\[0\]", reference=in_place)


def test_an_out_argument_may_be_looped(on):
    writable(on)

    def launch(x, out):
        on.xp.exp(x, out=out)
        return "a compiled kernel"

    keywords = {"reference": lambda x, out: on.xp.exp(x, out=out)}
    keywords["inputs"] = lambda: (on.make(), on.xp.empty_like(on.make()))
    assert "loop_time" in on.measure(launch, **keywords).metrics
    caught(on, lambda x, out: on.xp.exp(x[1:], out=out[1:]), r"inputs\[1\]\[0, ", **keywords)


def test_the_users_own_arrays_end_as_they_were(on):
    data, starts = on.make(4096, 8), iter(range(10**9))
    before = data + 0
    on.measure(on.xp.exp, inputs=lambda: data[(start := next(starts) % 99) : start + 64 : 2])
    assert bool((data == before).all())


def test_views_of_one_buffer_keep_their_strides_and_overlap_for_the_reference(on):
    writable(on)

    def kernel(whole, row):
        row *= 2
        return whole + (on.address(row) - on.address(whole))

    def inputs():
        whole = on.make()[:, :8]
        return whole, whole[3]

    on.measure(kernel, reference=kernel, inputs=inputs)


def test_inputs_from_a_pool_may_be_one_array_twice_and_end_as_they_were(on):
    pool = [on.make() for _ in range(3)]
    before = [one + 0 for one in pool]
    inputs = lambda: [pool[at] for at in RANDOM.integers(3, size=4)]  # noqa: E731
    kernel = lambda a, b, c, d: a - 2 * b + c * d  # noqa: E731
    on.measure(kernel, reference=kernel, inputs=inputs, target_samples=20)
    assert all(bool((now == first).all()) for now, first in zip(pool, before, strict=True))


def test_arrays_within_objects_are_verified_and_the_containers_keep_their_types(on):
    writable(on)
    Batch = make_dataclass("Batch", ["x"], frozen=True)

    def kernel(batch, queue, generator):
        return Batch(batch.x * queue.popitem(last=False)[1] + generator.random())

    keywords = {"reference": kernel}
    keywords["inputs"] = lambda: (Batch(on.make()), OrderedDict(y=on.make()), RANDOM)
    on.measure(kernel, **keywords)

    def zeroing(batch, *rest):
        batch.x[...] = 0
        return kernel(batch, *rest)

    caught(on, zeroing, r"inputs\[0\].x\[.* the reference must do so too", **keywords)


def test_work_in_place_must_still_return_what_the_reference_returns(on):
    writable(on)
    reference = lambda x: on.xp.sin(x, out=x).sum()  # noqa: E731
    caught(on, lambda x: reference(x) and None, "returns nothing", reference=reference)


def test_empty_arrays_a_masked_output_and_a_plain_float_pass(on):
    on_cpu(np.exp, reference=np.exp, inputs=lambda: RANDOM.random((0, 3)))
    masked = lambda x: (x + 1, x * 0 - float("inf"))  # noqa: E731
    on.measure(masked, reference=masked)
    on.measure(lambda x: float(x.max()), reference=lambda x: x.max())


def test_one_draw_of_large_values_does_not_excuse_later_errors():
    scales = iter([1e6, *[1] * 99])
    with pytest.raises(MeasurementError, match="differ by"):
        on_cpu(
            lambda x: x * (x.max() > 1e3),
            reference=lambda x: x + 0,
            inputs=lambda: RANDOM.random(64, np.float32) * next(scales),
        )


def test_a_mapped_file_is_never_written(tmp_path):
    np.save(tmp_path / "x.npy", values := RANDOM.random((99, 4)))
    rows, starts = np.load(tmp_path / "x.npy", mmap_mode="r+"), iter(range(10**9))
    on_cpu(
        lambda x: np.exp(np.asarray(x)),
        inputs=lambda: rows[next(starts) % 99],
        check=lambda: (rows == values).all(),
    )


def test_pytorchs_gradients_are_compared_and_do_not_add_up():
    torch = pytest.importorskip("torch")
    backward = lambda x: (x * x).sum().backward()  # noqa: E731
    keywords = {"reference": backward, "inputs": lambda: torch.randn(9, requires_grad=True)}
    assert "loop_time" not in on_cpu(backward, **keywords).metrics
    with pytest.raises(MeasurementError, match=r"inputs\[0\].grad\[\d\] is"):
        on_cpu(lambda x: x.sum().backward(), **keywords)
    with pytest.raises(MeasurementError, match=r"sets inputs\[0\].grad, and the function does not"):
        on_cpu(lambda x: x.sum(), **keywords)
    keywords["reference"] = lambda x: backward(x) or x.sum()
    with pytest.raises(MeasurementError, match=r"sets inputs\[0\].grad, and the function does not"):
        on_cpu(lambda x: x.sum(), **keywords)
    keywords["reference"] = lambda x: backward(x) or x.grad.clone()
    on_cpu(lambda x: 2 * x, **keywords)
    keywords["reference"] = lambda x: 2 * x
    assert "loop_time" not in on_cpu(lambda x: backward(x) or x.grad, **keywords).metrics

    def with_graph():
        x = torch.randn(9, requires_grad=True)
        return x, (x * x).sum()

    gradient = lambda x, y: torch.autograd.grad(y, x, retain_graph=True)[0]  # noqa: E731
    on_cpu(gradient, reference=lambda x, y: 2 * x, inputs=with_graph)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pytorchs_sparse_packed_and_half_complex_tensors():
    torch = pytest.importorskip("torch")
    for kernel, make in [
        (torch.matmul, lambda: (torch.randn(8, 8).to_sparse_csr(), torch.randn(8, 2))),
        (torch.clone, lambda: torch.randn(8).view(torch.float4_e2m1fn_x2)),
    ]:
        on_cpu(kernel, reference=kernel, inputs=make)
    keywords = {"reference": torch.Tensor.chalf, "inputs": lambda: torch.randn(8).mul(1j)}
    with pytest.raises(MeasurementError, match="differ by"):
        on_cpu(lambda x: (-x).chalf(), **keywords)


def test_jaxs_keys_and_donated_arrays(monkeypatch):
    jax = pytest.importorskip("jax")
    cpu = jax.devices("cpu")[0]
    key = lambda: jax.device_put(jax.random.key(RANDOM.integers(2**30)), cpu)  # noqa: E731
    on_cpu(jax.random.split, reference=jax.random.split, inputs=key)
    with pytest.raises(MeasurementError, match="output"):
        on_cpu(lambda one: one, reference=lambda one: jax.random.split(one)[0], inputs=key)
    double = jax.jit(lambda x: 2 * x, donate_argnums=0)
    make = lambda: jax.device_put(RANDOM.random(9, np.float32), cpu)  # noqa: E731
    monkeypatch.setattr("gpudyno.engine.pacing._SECONDS_TO_HEAT", 0)
    keywords = {"reference": double, "inputs": make, "sustained": True, "min_samples": 3}
    assert "loop_time" not in on_cpu(double, target_samples=3, **keywords).metrics


def test_without_inputs_data_that_is_taken_for_an_output_gets_its_values_back(on):
    writable(on)
    x = on.make()
    before = x + 0
    caught(on, lambda: x[:], "pass it with inputs=", reference=lambda: before, inputs=None)
    assert bool((x == before).all())


def test_without_inputs_a_candidate_cannot_pass_on_what_another_left_in_a_buffer():
    x, out = RANDOM.random(64), np.empty(64)

    def make(count):
        return lambda: (np.exp(x[:count], out=out[:count]), out)[1]

    counts = [64, 1, 2, 3]
    run = gpudyno.tune(make, count=counts, reference=lambda: np.exp(x), device="cpu", timeout=0.02)
    assert [result.cause for result in run] == [None, *[Cause.WRONG_DATA] * 3]


def test_without_inputs(on):
    x = on.make()
    result = on.measure(lambda: on.xp.exp(x), reference=lambda: on.xp.exp(x), inputs=None)
    assert result.metrics["largest_error"].value == 0
    caught(on, lambda: on.xp.sin(x), "differ by", reference=lambda: on.xp.exp(x), inputs=None)


def test_without_inputs_in_place_and_with_an_accumulator(on):
    writable(on)
    x, y, total = on.make(), on.make(), on.make()
    on.measure(lambda: on.xp.abs(y, out=y), reference=lambda: on.xp.abs(y), inputs=None)

    def setup():
        total[...], x[...] = 0, on.make()

    accumulate = lambda: on.xp.add(total, x, out=total)  # noqa: E731
    on.measure(accumulate, setup=setup, reference=lambda: x + 0, inputs=None)


def test_the_reference_may_be_numpys(on):
    def reference(x):
        return np.exp(np.asarray(x.tolist(), np.float32))

    assert on.measure(on.xp.exp, reference=reference).metrics["largest_error"].value < 1e-4


def test_check_may_take_the_output(on):
    x = on.make()
    on.measure(lambda: on.xp.exp(x), reference=None, inputs=None, check=lambda y: (y > 0).all())
    caught(on, on.xp.sin, "check returned False", reference=None, check=lambda y: (y > 0).all())


@pytest.mark.gpu
def test_a_time_under_the_hardwares_floor():
    torch = pytest.importorskip("torch")
    x = torch.zeros(2**28, device="cuda")
    keywords = {"reference": lambda: x.sum(), "bytes": x.nbytes, "target_samples": 10}
    assert gpudyno.measure(lambda: x.sum(), **keywords).status == "ok"
    with pytest.raises(MeasurementError, match=r"the GPU needs .* for its bytes"):
        gpudyno.measure(lambda: x[:1024].sum(), **keywords)


@pytest.mark.parametrize(
    ("amounts", "is_possible"),
    [
        ({"bytes": 140e6}, True),  # 50 MB of them may stay in the cache
        ({"bytes": 170e6}, False),
        ({"flops": 6e9, "dtype": "float32"}, True),
        ({"flops": 8e9, "dtype": "float32"}, False),
    ],
)
def test_the_floor_follows_from_the_gpus_peaks(amounts, is_possible):
    sizes = {"sm_count": 132, "l2_bytes": 50_000_000, "peak_bytes_per_second": 10**12}
    h100 = Gpu(name="NVIDIA H100", compute_capability="9.0", **sizes)
    result = ScriptedGpu().measure(Work(100 * US))
    result.metrics["largest_error"] = gpudyno.Metric(0, "abs")
    if is_possible:
        add_throughput(result, Throughput(**amounts), [h100], None)
    else:
        with pytest.raises(WrongDataError, match="It skips work"):
            add_throughput(result, Throughput(**amounts), [h100], None)


def on_cpu(function, **keywords):
    return gpudyno.measure(function, device="cpu", **{"target_samples": 12} | keywords)


def test_lists_and_numbers_are_compared_too():
    keywords = {"reference": sorted, "inputs": lambda: (RANDOM.permutation(50).tolist(),)}
    assert on_cpu(lambda items: sorted(items, key=int), **keywords).status == "ok"
    with pytest.raises(MeasurementError, match="after the call"):
        on_cpu(len, reference=lambda b: b.reverse() or 9, inputs=lambda: bytearray(RANDOM.bytes(9)))
    with pytest.raises(MeasurementError, match=r"after the call, inputs\[0\]\[\d+\] is"):
        on_cpu(lambda items: items.sort() or items, **keywords)
    with pytest.raises(MeasurementError, match="output is 'a', and the reference's is 'b'"):
        on_cpu(lambda: "a", reference=lambda: "b")


X = np.ones(4)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"reference": np.exp, "inputs": lambda: X}, "the same values each time"),
        ({"reference": np.exp, "inputs": lambda: (X, RANDOM.random(4))}, "the same values each"),
        ({"reference": np.exp, "inputs": lambda: None}, "inputs returned None"),
        ({"reference": np.exp, "inputs": (X,)}, "pass a function"),
        ({"reference": X}, "pass a function"),
        ({"reference": lambda: X * np.nan}, "no finite value"),
        ({"reference": lambda: X}, "the same array"),
        ({"rtol": 0.1}, "rtol needs a reference"),
        ({"reference": np.exp, "atol": -1}, "atol must be a number of 0 or more"),
    ],
)
def test_a_proof_that_could_not_fail_is_refused(keywords, message):
    with pytest.raises(UsageError, match=message):
        on_cpu(lambda *x: np.exp(*x) if x else X, **keywords)


@pytest.mark.parametrize("inputs", [None, RANDOM.random])
def test_functions_that_give_nothing_prove_nothing(inputs):
    with pytest.raises(UsageError, match="returns nothing"):
        on_cpu(lambda *_: None, reference=lambda *_: None, inputs=inputs)


def test_a_slow_reference_leaves_the_default_timeout_its_samples(monkeypatch):
    late = iter(range(10**9))
    real = time.perf_counter
    monkeypatch.setattr("gpudyno.clock.now", lambda: real() + 0.2 * next(late))
    result = gpudyno.measure(np.exp, reference=np.exp, inputs=RANDOM.random, device="cpu")
    assert result.sampling.count >= 10


@given(
    st.lists(st.floats(-1e30, 1e30) | st.sampled_from([np.inf, -np.inf, np.nan]), min_size=1),
    st.data(),
)
def test_equal_values_pass_and_one_that_is_far_off_is_found(values, data):
    expected = np.array(values)
    assert Closeness(None, None).largest_error("x", expected.copy(), expected) == 0
    at, found = data.draw(st.integers(0, len(values) - 1)), expected.copy()
    found[at] = data.draw(st.sampled_from([3e30, -3e30]))
    with pytest.raises(WrongDataError, match=rf"x\[{at}\]"):
        Closeness(None, None).largest_error("x", found, expected)


def test_a_mask_does_not_widen_the_tolerance_and_large_integers_are_exact():
    scores = np.where(np.arange(1000) % 4, -1e9, 1.0).astype(np.float32)
    with pytest.raises(WrongDataError):
        Closeness(None, None).largest_error("x", np.where(scores > 0, scores + 1, scores), scores)
    with pytest.raises(WrongDataError):
        Closeness(None, None).largest_error("x", np.array([2**62 + 1]), np.array([2**62]))


@pytest.mark.parametrize("drawn", [True, False])
def test_a_rank_may_have_no_output_and_all_call_the_reference_alike(drawn):
    def on_rank(group):
        calls = []

        def reduce(name, x=X):
            calls.append(name)
            return None if group.rank else np.exp(x)

        keywords = Keywords.of(
            reference=partial(reduce, "reference"),
            inputs=RANDOM.random if drawn else None,
            device="cpu",
            target_samples=3,
            min_samples=3,
            batch=False,
        )
        run = measure_functions({name: partial(reduce, name) for name in "ab"}, keywords, group)
        return run["b"].metrics["largest_error"].value, calls

    first, second = on_ranks(2, on_rank)
    assert first == second
    assert first[0] == 0


def test_comparing_leaves_the_next_call_no_page_faults():
    """In a process of its own, whose allocator has yet to see a large array."""
    done = python("""
        from resource import RUSAGE_THREAD, getrusage
        import numpy as np, gpudyno

        x, faults = np.random.default_rng(0).random(100_000), []

        def counted():
            before = getrusage(RUSAGE_THREAD).ru_minflt
            output = np.exp(x)
            faults.append(getrusage(RUSAGE_THREAD).ru_minflt - before)
            return output

        options = dict(device="cpu", target_samples=30, batch=False)
        gpudyno.measure(counted, reference=lambda: np.exp(x), **options)
        print(np.median(faults))
    """)
    assert done.stdout == "0.0\n", done.stderr
