import json
import sys

import numpy as np
import pytest

import gpudyno
from gpudyno.results.nvbench.write import to_nvbench

from commands import TESTS, cli, execute
from made_up import scripted_run

RECORDED = TESTS / "data" / "nvbench-h200.json"  # two states that cuda-bench 0.3.0 wrote


def script(name, *arguments):
    pytest.importorskip("cuda.bench.scripts", reason="needs cuda-bench")
    pytest.importorskip("jsondiff", reason="needs cuda-bench[compare]")
    source = f"from cuda.bench.scripts.nvbench_{name} import main; raise SystemExit(main())"
    return execute(sys.executable, "-c", source, *arguments)


def export(run, path, flag="--nvbench-json"):
    run.save(path.with_suffix(".ours"))
    assert cli("show", path.with_suffix(".ours"), flag, path).returncode == 0
    return path


def test_a_real_file_reads():
    run = gpudyno.load(RECORDED)
    copy = run.results[1]
    assert (copy.params, copy.sampling.count) == ({"work": "copy8MiB"}, 59568)
    assert run.gpus()[copy.where].name == "NVIDIA H200"
    assert copy.metrics["time"].value == pytest.approx(8.352e-6)
    assert copy.metrics["time_mean"].value == pytest.approx(8.395144e-6)
    assert copy.metrics["noise"].value == pytest.approx(0.02914614)
    assert copy.metrics["batch_time"].value == pytest.approx(9.2694986e-6)


def test_null_lists_endless_noise_and_cpu_only_states_read(tmp_path):
    def summary(tag, value):
        return {"tag": tag, "data": [{"name": "value", "type": "float64", "value": value}]}

    document = json.loads(RECORDED.read_text())
    on_cpu, empty = document["benchmarks"][0]["states"]
    times = {"mean": "0.5", "stdev/relative": "inf"}
    summaries = [summary(f"nv/cpu_only/time/cpu/{name}", value) for name, value in times.items()]
    on_cpu |= {"device": None, "axis_values": None, "summaries": summaries}
    empty["summaries"] = document["benchmarks"][0]["axes"] = None
    (tmp_path / "f").write_text(json.dumps(document))
    first, second = gpudyno.load(tmp_path / "f").results
    assert (first.where.device, first.metrics["time"]) == ("cpu", gpudyno.Metric(0.5, "s"))
    assert "noise" not in first.metrics
    assert second.status == "failed"


def test_an_export_has_nvbenchs_names_and_plain_event_times(tmp_path):
    run = scripted_run(q=1.0, t="I32")
    (state, _) = json.loads(to_nvbench(run))["benchmarks"][0]["states"]
    assert state["name"] == "Device=0 n=2^20 q=1 t=I32"
    measured, skipped = gpudyno.load(export(run, tmp_path / "a.json")).results
    assert (measured.params, measured.pow2_axes) == (run.results[0].params, ["n"])
    assert measured.metrics["time"].value == pytest.approx(102.03e-6)
    assert (skipped.status, skipped.reason) == ("skipped", "too big")


def test_jsonbin_writes_the_samples(tmp_path):
    run = scripted_run()
    export(run, tmp_path / "a.json", "--jsonbin")
    stored = np.fromfile(tmp_path / "a.json-bin" / "0.bin", "<f4")
    assert stored == pytest.approx(run.results[0].samples["event_time"])


@pytest.mark.parametrize("flag", ["--nvbench-json", "--jsonbin"])
@pytest.mark.parametrize("name", ["compare", "compare_robust"])
def test_nvbenchs_compare_scripts_judge_our_files(tmp_path, name, flag):
    old = export(scripted_run(100, q=0.5), tmp_path / "old.json", flag)
    new = export(scripted_run(200, q=0.5), tmp_path / "new.json", flag)
    for other, verdict in (old, "SAME"), (new, "SLOW"):
        done = script(name, old, other)
        (row,) = (line for line in done.stdout.splitlines() if "2^20" in line)
        assert verdict in row
        assert "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["compare", "compare_robust"])
def test_nvbenchs_compare_scripts_take_a_cpu_run_without_axes(tmp_path, name):
    result = gpudyno.measure(lambda: sum(range(999)), device="cpu", timeout=0.1)
    path = export(result.origin, tmp_path / "a.json")
    done = script(name, path, path)
    assert done.returncode == 0, done.stderr
    assert " us " in done.stdout


def test_our_export_matches_the_states_of_a_real_file(tmp_path):
    ours = export(gpudyno.load(RECORDED), tmp_path / "a.json")
    done = script("compare", "--ignore-devices", RECORDED, ours)
    assert (done.returncode, done.stdout.count("SAME")) == (0, 2)
