"""Many ranks, under a real Slurm and real MPIs. Node n1 uses 3 Wh in these jobs, and n2 30 Wh."""

import pytest

import gpudyno

from commands import execute
from rigs import UNDO, WORK, require_programs

ALLREDUCE = """
#include <mpi.h>
#include <stdio.h>
int main(void) {
    int one = 1, sum, rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (!rank) printf("%d ranks met\\n", sum);
    return MPI_Finalize();
}
"""


def build_allreduce(rig, compiler):
    require_programs(compiler)
    (rig.folder / "allreduce.c").write_text(ALLREDUCE)
    execute(compiler, "allreduce.c", cwd=rig.folder, check=True)


def job_totals(output):
    return [line for line in output.splitlines() if line.startswith("TOTAL (")]


@pytest.mark.parametrize(
    ("save", "diff", "tasks"),
    [
        ("srun --mpi=none", "srun --mpi=none", 4),
        ("srun --mpi=pmix", "srun --mpi=pmix", 4),
        ("srun -n2 --ntasks-per-node=1", "srun -m cyclic", 4),
        ("srun", "SLURM_HOSTFILE=swapped srun -n2 -m arbitrary", 2),
        ("mpiexec.openmpi -n 4", "mpiexec.openmpi -n 4", 4),
        ("mpiexec.mpich -n 4", "mpiexec.mpich -n 4", 4),
    ],
)
def test_each_sensor_counts_once_wherever_the_ranks_land(rig, save, diff, tasks):
    require_programs("mpiexec.openmpi", "mpiexec.mpich")
    (rig.folder / "swapped").write_text("n2\nn1\n")
    out, err = rig.allocation(f"""
        {save} gpu-energy --save
        {WORK}
        {diff} gpu-energy --diff --json r.json; echo status $?
    """)
    assert job_totals(out) == [f"TOTAL ({tasks} tasks): 33.00 Wh"], err
    assert "Rank 1, GPU 0: " in out
    assert "Rank 1, TOTAL: " in out
    assert "status 0" in out
    by_node = sorted(line for line in out.splitlines() if line.startswith("Node "))
    assert by_node == (["Node n1: GPU 3.00 Wh", "Node n2: GPU 30.00 Wh"] if tasks > 2 else [])
    assert "WARNING" not in err
    run = gpudyno.load(rig.folder / "r.json")
    assert sorted(r.where.host for r in run.results) == ["all", "n1", "n1", "n2", "n2"]
    for host in run.hosts:
        assert host.numa_nodes
        assert sorted(gpu.index for gpu in host.gpus) == [0, 1]
    assert rig.leftovers() == []


def test_ranks_with_one_gpu_each_add_up_to_the_jobs_gpus(rig):
    step = "srun -n2 --ntasks-per-node=1 --gpus-per-task=1 gpu-energy"
    out, _ = rig.allocation(f"{step} -s; {WORK}; {step} -p", "-N2 -n2 --gpus-per-task=1")
    assert job_totals(out) == ["TOTAL (2 tasks): 11.00 Wh"]


def test_a_metering_step_with_fewer_gpus_than_the_job_says_so(rig):
    step = "srun -n2 --ntasks-per-node=1 $more gpu-energy"
    script = f"for more in '' --gpus-per-node=2; do {step} -s; {WORK}; {step} -p; {UNDO}; done"
    out, _ = rig.batch(script, "-N2 --ntasks-per-node=2 --gpus-per-task=1")
    narrow, whole = job_totals(out)
    assert "11.00 Wh (partial: this step has 1 of the job's 2 GPUs on n1; " in narrow
    assert whole == "TOTAL (2 tasks): 33.00 Wh"


def test_the_latest_save_counts_and_unlike_ones_are_named(rig):
    diff = "srun gpu-energy -p state"
    out, _ = rig.batch(
        f"srun gpu-energy -s state; dies 6 1.5 3; gpu-energy -s state; {WORK}; {diff}"
    )
    assert job_totals(out) == [
        "TOTAL (4 tasks): 31.50 Wh (partial: the nodes start from different calls of --save)"
    ]


def test_steps_side_by_side_keep_their_own_saves(rig):
    step = "srun -N1 -n1 -w n1 --overlap sh -c"
    wait = "until [ -e {} ]; do sleep 0.1; done".format
    out, _ = rig.allocation(f"""
        {step} 'gpu-energy -s; dies 6 1.5 3; touch a; {wait("b")}; gpu-energy -p' &
        {wait("a")}; {step} 'gpu-energy -s; dies 11 2 4; touch b'; wait
    """)
    assert out.endswith("TOTAL: 3.00 Wh\n")


def test_a_step_starts_from_the_batch_scripts_later_save_and_the_other_way_round(rig):
    out, err = rig.batch(
        """
        srun gpu-energy -s; dies 11 2 4; srun gpu-energy -p
        gpu-energy -s; dies 21 3 5; srun gpu-energy -p
        srun gpu-energy -s; dies 31 3.5 5.5; gpu-energy -p; gpu-energy -p
        """,
        "-N1 -n1",
    )
    totals = [line for line in out.splitlines() if "TOTAL" in line]
    assert (totals, err) == ([f"TOTAL: {wh}.00 Wh" for wh in (3, 2, 1, 1)], "")


def test_a_node_that_missed_the_last_save_does_not_add_the_phase_before(rig):
    out, _ = rig.batch(f"""
        srun gpu-energy -s; {WORK}; srun gpu-energy -p
        gpu-energy -s; dies 21 3 5; srun gpu-energy -p
    """)
    assert job_totals(out)[1] == (
        "TOTAL (4 tasks): 2.00 Wh (partial: n2: nothing was saved there since its last --diff)"
    )


def test_a_rank_without_a_gpu_leaves_the_total_whole(rig):
    require_programs("mpiexec.mpich")
    hide = "[ $PMI_RANK = 1 ] && export ROCR_VISIBLE_DEVICES="
    done = rig.run(f"mpiexec.mpich -n 2 sh -c '{hide}; exec gpu-energy'")
    assert (job_totals(done.stdout), done.returncode) == (["TOTAL (2 tasks): 3.00 Wh"], 0)


def test_a_named_file_on_a_shared_disk_serves_all_ranks(rig):
    (rig.folder / "state").touch()  # as mktemp leaves it
    out, _ = rig.allocation(f"srun gpu-energy -s state; {WORK}; srun -m cyclic gpu-energy -p state")
    assert job_totals(out) == ["TOTAL (4 tasks): 33.00 Wh"]


def test_the_batch_script_has_its_own_state_and_knows_that_it_sees_one_node(rig):
    out, err = rig.batch(f"""
        gpu-energy -s; dies 6 1.5 3; srun gpu-energy -s; {WORK}
        srun gpu-energy -p; gpu-energy -p
    """)
    assert job_totals(out) == ["TOTAL (4 tasks): 31.50 Wh"]
    assert "\nTOTAL: 3.00 Wh (partial: n2 not metered; " in out
    assert "srun --ntasks-per-node=1 gpu-energy" in err


def side_by_side(launches):
    """A script that runs these steps at once. Each leaves its output and status under its name."""
    lines = (f"({step}; echo $?) >{name} 2>&1 &\n" for name, step in launches.items())
    return f"export SLURM_OVERLAP=1\n{''.join(lines)}wait\n"


def endings(rig, names):
    """The job's totals and the status, of each of those steps."""
    outputs = {name: (rig.folder / name).read_text() for name in names}
    return {name: [*job_totals(out), out.split()[-1]] for name, out in outputs.items()}


def test_a_missing_node_is_named(rig):
    def diff(name, absence):
        return {name: f"srun sh -c '{absence}; exec gpu-energy -p --wait 2 --json {name}.json'"}

    absent = diff("no-n1", "[ $SLURMD_NODENAME = n1 ] && exit")
    absent |= diff("no-n2", "[ $SLURMD_NODENAME = n2 ] && exit")
    unsaved = diff("unsaved", "[ $SLURMD_NODENAME = n2 ] && rm -r $TMPDIR/gpudyno-0")
    script = f"srun gpu-energy -s; {WORK}\n{side_by_side(absent)}{side_by_side(unsaved)}"
    rig.allocation(script, "-N2 -n2")
    expected = {
        "no-n1": (30, "from n1 (rank 0)"),
        "no-n2": (3, "from n2 (rank 1)"),
        "unsaved": (3, "n2: nothing was saved"),
    }
    for name, (line, status) in endings(rig, expected).items():
        total, named = expected[name]
        assert line.startswith(f"TOTAL (2 tasks): {total}.00 Wh (partial: ")
        assert (named in line, status) == (True, "1")
        stored = gpudyno.load(rig.folder / f"{name}.json").results[-1]
        assert stored.status == "partial"
        assert stored.metrics["energy"].value == pytest.approx(total * 3600)
    assert rig.leftovers() == []


def test_a_task_is_waited_for_as_long_as_it_lives_but_not_for_ever(rig):
    require_programs("mpiexec.mpich")
    # Rank 0 makes a call of its own, while rank 1 waits for it.
    early_call = "[ $SLURM_PROCID = 0 ] && gpu-energy --wait 2 && touch passed"
    barrier = f"{early_call}; until [ -e passed ]; do sleep 0.05; done"
    fates = {
        "alone": ("srun -n2 --ntasks-per-node=1", "[ $SLURM_PROCID = 1 ] && sleep 6"),
        "beside": ("srun -N1 -n2 -w n2", "[ $SLURM_PROCID = 1 ] && sleep 6"),
        "unseen": ("mpiexec.mpich -n 2 -ppn 1", "[ $PMI_RANK = 1 ] && sleep 6"),
        "dead": ("srun -Q -n3", "[ $SLURM_PROCID = 1 ] && kill -KILL $$"),
        "barrier": ("srun -N1 -n2 -w n1", barrier),
    }
    launches = {
        name: f"{launcher} sh -c '{fate}; exec gpu-energy -p --wait 2'"
        for name, (launcher, fate) in fates.items()
    }
    script = f"srun -n2 --ntasks-per-node=1 gpu-energy -s; {WORK}\n{side_by_side(launches)}"
    rig.batch(script, "-N2 --ntasks-per-node=2")
    lack = f"no report from rank 1 reached {rig.folder} in time"
    assert endings(rig, launches) == {
        "alone": ["TOTAL (2 tasks): 33.00 Wh", "0"],
        "beside": ["TOTAL (2 tasks): 30.00 Wh", "0"],
        "unseen": ["TOTAL (2 tasks): 33.00 Wh", "0"],
        "dead": [f"TOTAL (3 tasks): 33.00 Wh (partial: {lack})", "137"],
        "barrier": ["TOTAL (2 tasks): 3.00 Wh", "0"],
    }
    assert "Rank 0, WARNING: some ranks have not reported" in (rig.folder / "barrier").read_text()
    assert [path.name.rpartition("-")[2] for path in rig.leftovers()] == ["counters"]


def test_a_rank_that_is_a_phase_ahead_does_not_start_from_the_others_last_save(rig):
    require_programs("mpiexec.mpich")
    (rig.folder / "task.sh").write_text("""
        after() { until [ -e $1 ]; do sleep 0.05; done; }
        gpu-energy -s; touch saved$PMI_RANK
        [ $PMI_RANK = 0 ] || { after ahead; exit; }
        after saved1; dies 11 2 4; gpu-energy -s; dies 21 3 5; gpu-energy -p --shared-dir /proc
        touch ahead
    """)
    assert "Rank 0, TOTAL: 2.00 Wh" in rig.run("mpiexec.mpich -n 2 sh task.sh").stdout


@pytest.mark.parametrize("launcher", ["srun --mpi=pmix", "mpiexec.openmpi -n 4"])
def test_a_wrapped_mpi_program_runs(rig, launcher):
    build_allreduce(rig, "mpicc.openmpi")
    # The program's first barrier ensures that every meter has started.
    work = (
        f"./a.out; [ ${{OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}} != 0 ] || {{ {WORK}; touch done; }}"
    )
    wait = "until [ -e done ]; do sleep 0.1; done"
    out, err = rig.allocation(f"{launcher} gpu-energy -- sh -c '{work}; {wait}'")
    assert "4 ranks met" in out, err
    assert job_totals(err) == ["TOTAL (4 tasks): 33.00 Wh"]


def test_a_wrapped_mpich_program_runs(rig):
    build_allreduce(rig, "mpicc.mpich")
    done = rig.run("UCX_TLS=self,sm mpiexec.mpich -n 2 gpu-energy -- ./a.out")
    assert done.returncode == 0
    assert "2 ranks met" in done.stdout


def test_ranks_that_end_far_apart_still_give_a_whole_total(rig):
    def step(status):
        late = "until [ -e worked ]; do sleep 0.1; done"
        work = f"touch up$$; [ $SLURM_PROCID = 0 ] && exit {status}; {late}"
        return f"srun gpu-energy --wait 2 -- sh -c '{work}'"

    started = "until [ $(ls up* 2>/dev/null | wc -l) = 8 ]; do sleep 0.1; done"
    launches = {"well": step(0), "failed": step(9)}
    rig.allocation(f"({started}; sleep 3; {WORK}; touch worked) &\n{side_by_side(launches)}")
    total = "TOTAL (4 tasks): 33.00 Wh"
    assert endings(rig, launches) == {"well": [total, "0"], "failed": [total, "9"]}
    assert rig.leftovers() == []


@pytest.mark.parametrize(
    ("launcher", "rank", "failure"),
    [("openmpi", "$OMPI_COMM_WORLD_RANK", "exit 9"), ("mpich", "$PMI_RANK", "kill -SEGV $$")],
)
def test_a_failed_rank_does_not_keep_mpiexec_from_ending_the_others(rig, launcher, rank, failure):
    require_programs(f"mpiexec.{launcher}")
    work = f"[ {rank} = 0 ] && {failure}; exec sleep 600"
    done = rig.run(f"mpiexec.{launcher} -n 2 gpu-energy --wait 4 -- sh -c '{work}'")
    assert done.returncode in (9, 11, 139)
    assert "Rank 0, TOTAL" in done.stderr


def test_a_cancelled_job_still_reports(rig):
    work = "touch up$SLURM_PROCID; exec sleep 600"
    _, err = rig.batch(f"""
        srun -o step.%t -e step.%t gpu-energy --json r.json -- sh -c '{work}' &
        until [ $(ls up* 2>/dev/null | wc -l) = 4 ]; do sleep 0.1; done
        {WORK}; scancel $SLURM_JOB_ID; wait
    """)
    total = gpudyno.load(rig.folder / "r.json").results[-1]
    assert "CANCELLED" in err
    assert (total.status, total.metrics["energy"].value) == ("ok", pytest.approx(33 * 3600))


def test_an_unwritable_shared_folder_leaves_each_ranks_lines(rig):
    require_programs("mpiexec.mpich")
    done = rig.run("mpiexec.mpich -n 2 gpu-energy --shared-dir /proc")
    assert done.returncode == 1
    assert "Rank 1, TOTAL: 3.00 Wh" in done.stdout
    assert "--shared-dir" in done.stderr


def test_two_launches_in_one_folder_keep_apart(rig):
    require_programs("mpiexec.mpich")
    launch = "mpiexec.mpich -n 2 sh -c 'sleep $PMI_RANK; exec gpu-energy'"
    done = rig.run(f"ROCR_VISIBLE_DEVICES=0 {launch} & ROCR_VISIBLE_DEVICES=1 {launch}; wait")
    assert sorted(job_totals(done.stdout)) == [f"TOTAL (2 tasks): {wh}.00 Wh" for wh in (1, 2)]
