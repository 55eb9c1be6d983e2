import os
import re
from itertools import product

import pytest

from gpudyno import UsageError
from gpudyno.cluster.local import job_cpus
from gpudyno.cluster.rank import Rank
from gpudyno.jobs.bind import BindCall
from gpudyno.topology.binding import Planner
from gpudyno.topology.machine import machine_at
from gpudyno.topology.sysfs import parse_list
from gpudyno.topology.visible import MASKS, view_of

from commands import assert_refused, cli
from rigs.trees import Tree, frontier, grace_hopper, two_sockets


@pytest.fixture
def plan(monkeypatch, capsys):
    """The lines of a dry run in this environment, and its warnings."""

    def plan(tree, *, affinity=None, ranks=None, gpus_per_rank=1, **environment):
        monkeypatch.setattr(os, "environ", environment)
        BindCall(
            tree.root, affinity, ranks, planning=True, gpus_per_rank=gpus_per_rank
        ).print_plan()
        out, err = capsys.readouterr()
        return [line.partition(": ")[2] for line in out.splitlines()], err

    return plan


def cpus_of(lines):
    return [parse_list(re.search(r"CPUs (\S+)", line)[1]) for line in lines]


def test_a_frontier_node_gets_the_map_that_lumi_publishes(tmp_path, plan):
    shares = cpus_of(plan(frontier(tmp_path / "smt"))[0])
    assert list(map(min, shares)) == [49, 57, 17, 25, 1, 9, 33, 41]
    assert shares[0] == {*range(49, 56), *range(113, 120)}
    done = cli("bind", "--root", frontier(tmp_path, threads=1).root, "--dry-run", "--slurm")
    assert done.stdout == (
        "--cpu-bind=mask_cpu:0xfe000000000000,0xfe00000000000000,0xfe0000,0xfe000000,"
        "0xfe,0xfe00,0xfe00000000,0xfe0000000000\n"
    )


@pytest.mark.parametrize(
    "environment",
    [
        {
            "OMPI_COMM_WORLD_LOCAL_RANK": "2",
            "OMPI_COMM_WORLD_LOCAL_SIZE": "4",
            "SLURM_LOCALID": "0",
        },
        {"MPI_LOCALRANKID": "2", "MPI_LOCALNRANKS": "4", "LOCAL_RANK": "0"},
        {"PALS_LOCAL_RANKID": "2", "PALS_LOCAL_SIZE": "4"},
        {"PALS_LOCAL_RANKID": "2"},
        {"FLUX_TASK_LOCAL_ID": "2", "FLUX_TASK_RANK": "2", "FLUX_JOB_SIZE": "4"},
        {"PMI_LOCAL_RANK": "2", "PMI_LOCAL_SIZE": "4"},
        {"SLURM_LOCALID": "2", "SLURM_NODEID": "2", "SLURM_STEP_TASKS_PER_NODE": "8(x2),4,9"},
    ],
)
def test_launchers(tmp_path, plan, environment):
    line = "GPU 2 (0000:9b:00.0)  CPUs 8-11,24-27  memory 1  CUDA_VISIBLE_DEVICES=2"
    assert plan(two_sockets(tmp_path), **environment) == ([line], "")


def test_gpus_keep_their_cores_under_any_mask(tmp_path, plan):
    tree = frontier(tmp_path, threads=1)
    assert list(map(min, cpus_of(plan(tree, ROCR_VISIBLE_DEVICES="1,0")[0]))) == [57, 49]


def test_srun_on_a_cray_is_still_slurm(tmp_path, plan):
    names = "SLURM_LOCALID SLURM_PROCID PALS_LOCAL_RANKID PMI_LOCAL_RANK PMI_RANK"
    sizes = (
        "SLURM_STEP_TASKS_PER_NODE SLURM_STEP_NUM_TASKS SLURM_GPUS_ON_NODE PMI_LOCAL_SIZE PMI_SIZE"
    )
    task = dict.fromkeys(names.split(), "1") | dict.fromkeys(sizes.split(), "8")
    task |= {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "PALS_APID": "7.0"}
    task |= {"SLURM_JOB_NODELIST": "n[1-2]", "SLURM_STEP_NODELIST": "n2"}
    lines, warnings = plan(frontier(tmp_path, threads=1), ROCR_VISIBLE_DEVICES="1", **task)
    assert (cpus_of(lines), warnings) == ([parse_list("57-63")], "")
    assert Rank.current(task).nodes() == ["n2"]


def test_a_batch_script_is_no_rank(tmp_path, plan):
    script = {"SLURM_JOB_ID": "7", "SLURM_LOCALID": "0", "SLURM_TASKS_PER_NODE": "16"}
    assert len(plan(two_sockets(tmp_path), **script)[0]) == 4


def test_torchrun_keeps_every_gpu_visible(tmp_path, plan):
    ranks = {"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2", "SLURM_LOCALID": "0"}
    lines, _ = plan(two_sockets(tmp_path / "a"), CUDA_VISIBLE_DEVICES="3,0", **ranks)
    assert lines == ["GPU 0 (0000:17:00.0)  CPUs 0-7,16-23  memory 0"]
    twice = dict.fromkeys(["ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"], "4,2")
    (line,), _ = plan(frontier(tmp_path / "b"), **twice, **ranks)
    assert re.fullmatch("GPU 2 .* memory 1  CUDA_VISIBLE_DEVICES=0,1", line)


@pytest.mark.parametrize(
    ("build", "given", "expected"),
    [
        (two_sockets, ["GPU-bc,0", None, "GPU-bc,0", None], ["GPU-bc", None, "GPU-bc", None]),
        (two_sockets, ["MIG-1f,MIG-2f", None, None, None], ["MIG-1f", None, None, None]),
        (frontier, [None, None, "5,6", None], [None, "5", "0", None]),
        (frontier, [None, "4,5,6", "2,1", None], [None, "6", "0", None]),
        (frontier, ["4,5", "4,5", None, "4,5"], ["0", "4", None, "0"]),
    ],
)
def test_the_masks_agree(tmp_path, build, given, expected):
    environment = {name: mask for name, mask in zip(MASKS, given, strict=True) if mask}
    view = view_of(machine_at(build(tmp_path).root), environment)
    assert list(map(view.masks_for(view.gpus[:1]).get, MASKS)) == expected


def test_mixed_models_take_cudas_own_order(tmp_path):
    Tree(tmp_path).node(0, [0]).nvidia(1, 0, "T400").nvidia(2, 0)
    for order, numbers in ("FASTEST_FIRST", [1, 0]), ("PCI_BUS_ID", [0, 1]):
        environment = {"CUDA_DEVICE_ORDER": order}
        view = view_of(machine_at(tmp_path), environment, lambda: ["GPU-02aa", "GPU-01aa"])
        assert [gpu.number for gpu in view.gpus] == numbers


def test_more_ranks_than_gpus_take_them_in_turn(tmp_path, plan):
    lines, _ = plan(two_sockets(tmp_path), ranks=6, CUDA_VISIBLE_DEVICES="2,0")
    assert [line[-1] for line in lines] == list("202020")
    assert [min(cpus) for cpus in cpus_of(lines)] == [8, 0, 11, 3, 14, 6]


@pytest.mark.parametrize(
    ("gpus", "slurm", "size"),
    [("3210", {"SLURM_GPUS_ON_NODE": "4"}, 8), ("3210", {}, 4), ("3333", {}, 4)],
)
def test_ranks_that_see_one_gpu_each_stay_apart(tmp_path, plan, gpus, slurm, size):
    tree, step = two_sockets(tmp_path), {"SLURM_STEP_TASKS_PER_NODE": "4", **slurm}
    lines = [
        plan(tree, SLURM_LOCALID=str(rank), CUDA_VISIBLE_DEVICES=gpu, **step)[0][0]
        for rank, gpu in enumerate(gpus)
    ]
    assert len(frozenset().union(*cpus_of(lines))) == 4 * size
    for line, gpu in zip(lines, gpus, strict=True):
        assert line.endswith(f"memory {int(gpu) // 2}  CUDA_VISIBLE_DEVICES={gpu}")


@pytest.mark.parametrize("cpus", ["0-1,8-9", "0-2,8,16-18,24", "0-2", "0-6,8", "0,8,16,24"])
@pytest.mark.parametrize("measured", [None, {0: parse_list("0-9"), 3: parse_list("1-2")}])
def test_lone_ranks_never_overlap_whichever_gpus_they_have(tmp_path, cpus, measured):
    machine = machine_at(two_sockets(tmp_path).root)
    planner, gpus = Planner(machine, parse_list(cpus), measured), view_of(machine, {}).gpus
    for ranks, is_exclusive in product([2, 3], [False, True]):
        shares = {
            (rank, gpu): planner.binding_alone((gpu,), rank, ranks, is_exclusive=is_exclusive).cpus
            for rank, gpu in product(range(ranks), gpus)
        }
        for (rank, gpu), (other, its_gpu) in product(shares, shares):
            assert shares[rank, gpu] <= planner.allowed
            if rank != other and not (is_exclusive and gpu == its_gpu):
                assert shares[rank, gpu].isdisjoint(shares[other, its_gpu])


@pytest.mark.parametrize(
    ("build", "binding", "masks", "expected"),
    [
        (two_sockets, "single:2", ["0", "0"], ["0-3,16-19", "4-7,20-23"]),
        (two_sockets, "map_gpu:1,1", ["1", "1"], ["0-3,16-19", "4-7,20-23"]),
        (two_sockets, "map_gpu:1,0", ["1", "0"], ["4-7,20-23", "0-3,16-19"]),
        (two_sockets, "mask_gpu:0x2,0x1", ["1", "0"], ["4-7,20-23", "0-3,16-19"]),
        (two_sockets, "mask_gpu:0x3,0x1", ["0,1", "0"], ["0-3,16-19", "4-7,20-23"]),
        (two_sockets, "per_task:2", ["0", "0"], ["0-3,16-19", "4-7,20-23"]),
        (two_sockets, "closest", ["0,1", "2,3"] * 2, ["0-1", "10-11", "4-5", "14-15"]),
        (grace_hopper, "per_task:1", ["MIG-a", "MIG-b"], ["0-35", "36-71"]),
    ],
)
def test_tasks_that_slurm_puts_on_one_gpu_stay_apart(
    tmp_path, plan, build, binding, masks, expected
):
    tree, count = build(tmp_path), str(len(masks))
    step = {"SLURM_STEP_TASKS_PER_NODE": count, "SLURM_GPUS_ON_NODE": count}
    step["SLURMD_TRES_BIND"] = f"gpu:{binding}"
    for rank, (mask, cpus) in enumerate(zip(masks, expected, strict=True)):
        (line,), _ = plan(tree, SLURM_LOCALID=str(rank), CUDA_VISIBLE_DEVICES=mask, **step)
        assert f"CPUs {cpus}" in line


def test_tasks_that_see_their_sockets_gpus_each_take_another(tmp_path, plan):
    tree, step = two_sockets(tmp_path), {"SLURM_STEP_TASKS_PER_NODE": "4"}
    step |= {"SLURM_GPUS_ON_NODE": "4", "SLURMD_TRES_BIND": "gpu:closest"}
    step["SLURM_CPU_BIND_LIST"] = "0x0001,0x0100,0x0002,0x0200"
    lines = [
        plan(tree, SLURM_LOCALID=str(rank), CUDA_VISIBLE_DEVICES=mask, **step)[0][0]
        for rank, mask in enumerate(["0,1", "2,3"] * 2)
    ]
    assert [line[-1] for line in lines] == list("0213")


def test_a_lone_rank_says_when_it_may_leave_near_cores_idle(tmp_path, plan):
    tree, step = two_sockets(tmp_path), {"SLURM_LOCALID": "0", "CUDA_VISIBLE_DEVICES": "0"}
    warnings = [
        plan(tree, SLURM_STEP_TASKS_PER_NODE=count, SLURM_GPUS_ON_NODE=count, **step)[1]
        for count in "124"
    ]
    assert (warnings[0], "4 of the 8 cores" in warnings[1], warnings[2]) == ("", True, "")
    assert plan(tree, MPI_LOCALRANKID="0", MPI_LOCALNRANKS="2", **step)[1] == ""


def test_gpus_that_no_rank_can_have_are_pointed_out(tmp_path, plan):
    tree = two_sockets(tmp_path)
    assert "none is left by CUDA_VISIBLE_DEVICES='4,0'" in plan(tree, CUDA_VISIBLE_DEVICES="4,0")[1]
    assert [plan(tree, CUDA_VISIBLE_DEVICES=none)[1] for none in ("", "-1")] == ["", ""]
    assert "device files" in plan(tree.write("dev/null", ""))[1]


@pytest.mark.parametrize(
    ("kind", "listed", "cpus"),
    [
        ("cores,mask_cpu:", "0x0003,0x000C", "0-3"),
        ("mask_cpu:", "3,C", "0-3"),
        ("map_cpu:", "0x2,10", "2,10"),
        ("mask_ldom:", "0x1,0x2", "0-31"),
        ("none", "", "0-31"),
    ],
)
def test_slurms_list_of_bindings_is_read_by_its_kind(tmp_path, kind, listed, cpus):
    step = {"SLURM_CPU_BIND_TYPE": kind, "SLURM_CPU_BIND_LIST": listed}
    machine = machine_at(two_sockets(tmp_path).root)
    assert job_cpus(machine, step | {"SLURM_JOB_CPUS_PER_NODE": "4"}) == parse_list(cpus)


@pytest.mark.parametrize(
    "file", ["cpu/cpu0/topology/thread_siblings_list", "node/has_normal_memory"]
)
def test_a_damaged_recording_is_refused(tmp_path, plan, file):
    with pytest.raises(UsageError, match="Linux did not write"):
        plan(two_sockets(tmp_path).write(f"sys/devices/system/{file}", "x y"))


def test_a_rank_without_a_near_core_takes_the_next_nearest(tmp_path, plan):
    tree = Tree(tmp_path).node(0, [0]).node(1, [1]).node(2, [2], distances="32 12 10")
    lines, _ = plan(tree.nvidia(1, 2).nvidia(2, 2))
    assert cpus_of(lines) == [{2}, {1}]


def test_a_cpuset_away_from_the_gpu_is_kept_with_a_warning(tmp_path, plan):
    lines, warnings = plan(two_sockets(tmp_path).cpuset("0-3", "0"))
    assert cpus_of(lines) == [{0}, {1}, {2}, {3}]
    assert warnings.count("none of the CPUs near") == 2


def test_a_slurm_job_without_cgroups_keeps_off_its_neighbours(tmp_path, plan):
    step = {"SLURM_LOCALID": "0", "SLURM_TASKS_PER_NODE": "1", "SLURM_CPU_BIND_LIST": "0x000C"}
    tree = two_sockets(tmp_path)
    assert cpus_of(plan(tree, SLURM_JOB_CPUS_PER_NODE="2", **step)[0]) == [{2, 3}]
    assert len(cpus_of(plan(tree, SLURM_JOB_CPUS_PER_NODE="32", **step)[0])[0]) == 16
    second = {"SLURM_JOB_NODELIST": "n[1-2]", "SLURMD_NODENAME": "n2", "SLURM_NODEID": "0"}
    assert cpus_of(plan(tree, SLURM_JOB_CPUS_PER_NODE="32,2", **second, **step)[0]) == [{2, 3}]
    tree.cpuset("1-15,17-31", "0-1")  # of all the node's jobs together
    assert cpus_of(plan(tree, SLURM_JOB_CPUS_PER_NODE="2", **step)[0]) == [{2, 3}]


def test_an_affinity_file_overrules_the_firmware_under_any_mask(tmp_path, plan):
    tree, file = two_sockets(tmp_path), tmp_path / "cpus"
    file.write_text("affinity 0 8-15\naffinity 3 0-1,16-17\nmode 1")
    lines, warnings = plan(tree, affinity=file, CUDA_VISIBLE_DEVICES="3,0,1")
    assert cpus_of(lines) == list(map(parse_list, ["0-1,16-17", "8-15", "2-7,18-23"]))
    assert "no line for GPU 1" in warnings
    assert "line 3: ignored" in warnings
    file.write_text("affinity 0 8-150\naffinity 9 0\naffinity_on 1")
    warnings = plan(tree, affinity=file)[1]
    assert re.search("3: ignored.*\n.*2: .* no such GPU\n.*1: cut down to .* 0-31", warnings)
    file.write_text("\naffinity 0 64-71")
    with pytest.raises(UsageError, match="line 2: this machine has none of those CPUs"):
        plan(tree, affinity=file)


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        ("", {}, "give the command"),
        ("--affinity absent -- true", {}, "cannot read absent"),
        ("--slurm -- true", {}, "only prints a plan"),
        ("--ranks 0 -- true", {}, "from 1 to 4096"),
        ("-- true", {"MPI_LOCALRANKID": "one"}, "MPI_LOCALRANKID is 'one'"),
        ("-- true", {"MPI_LOCALRANKID": "2", "MPI_LOCALNRANKS": "2"}, "local rank 2"),
        ("-- true", {"PALS_LOCAL_RANKID": "99"}, "pass --ranks"),
    ],
)
def test_bad_input(arguments, environment, cause):
    assert_refused(cli("bind", *arguments.split(), env=environment), cause)
