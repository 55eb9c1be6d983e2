"""`gpudyno run --against`, and what a run records of git."""

import ctypes
import json
import os
import py_compile
import shlex
import site
import subprocess
import sys
from importlib import import_module
from importlib.util import spec_from_file_location
from pathlib import Path

import pytest

import gpudyno
from gpudyno.api.git import record_commit
from gpudyno.errors import Cause, UsageError
from gpudyno.results.model import Run
from gpudyno.runner.export import old_code, old_files
from gpudyno.runner.forbidden import forbidden_files
from gpudyno.runner.opens import noting_reads
from gpudyno.runner.process import Child
from gpudyno.runner.request import Request
from gpudyno.runner.trees import Side, Trees
from gpudyno.runner.version import Version
from gpudyno.runner.worker import Worker

from commands import assert_refused, cli, write_benchmarks
from manual import blocks

BENCH = """
import os, sys, time, gpudyno, project

@gpudyno.benchmark(device="cpu")
def nap(state):
    print("turn", project.SECONDS, os.getpid(), open("setting").read())
    state.measure(lambda: time.sleep(project.SECONDS), target_samples=10, batch=False)
"""


def git(folder, *arguments):
    settings = "user.name=a", "user.email=a@example.org", "protocol.file.allow=always"
    options = [word for setting in settings for word in ("-c", setting)]
    return subprocess.check_output(["git", *options, *arguments], cwd=folder, text=True).strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def commit(folder, files):
    git(write(folder, files), "init", "-qb", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Change")
    return git(folder, "rev-parse", "HEAD")


def snapshot(folder):
    return {p: p.is_file() and (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*")}


def test_the_guides_job_in_a_shallow_clone(tmp_path):
    origin, clone, summary = tmp_path / "origin", tmp_path / "clone", tmp_path / "summary"
    files = {"bench.py": BENCH, "src/project.py": "SECONDS = 1e-5", "setting": "old"}
    commit(origin, {"bench.py": ""})
    commit(origin, files)
    commit(origin, {"src/project.py": "SECONDS = 0.02", "setting": "new"})
    git(tmp_path, "clone", "-q", "--depth=2", origin.as_uri(), clone)
    before, scratch = snapshot(clone), write(tmp_path, {"summary": "", "tmp/kept": ""}) / "tmp"
    (job,) = blocks("guides/kernel-authors.md", "yaml")
    line = job.rpartition("run: gpudyno")[2].replace("$GITHUB_STEP_SUMMARY", str(summary))
    variables = {"PYTHONPATH": clone / "src", "TMPDIR": scratch}

    done = cli(*shlex.split(line), "--json", "-", "--label", "mine", cwd=clone, env=variables)

    assert done.returncode == 1, done.stderr
    turns = [line.split()[1:] for line in done.stderr.splitlines() if line.startswith("turn")]
    old, new = ("1e-05", "old"), ("0.02", "new")
    assert [(a, b) for a, _, b in turns[:4]] in ([old, new, new, old], [new, old, old, new])
    assert len({pid for _, pid, _ in turns}) == len(turns) < 40
    assert all(word in summary.read_text() for word in ("Regression", "slower", "HEAD^1", "mine"))
    assert snapshot(clone) == before
    assert not list(scratch.glob("gpudyno*"))


def test_a_plain_install_is_refused_and_writes_nothing(tmp_path):
    files = {"bench.py": BENCH, "src/project.py": "SECONDS = 0", "setting": ""}
    commit(repository := tmp_path / "repository", files)
    installed = write(tmp_path / "site-packages", {"project.py": "SECONDS = 0"})
    arguments = "run", "bench.py", "--against", "main", "--json", "out.json"
    done = cli(*arguments, cwd=repository, env={"PYTHONPATH": installed})
    assert done.returncode == 2
    assert "pip install -e" in done.stderr
    assert not (repository / "out.json").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--strict", "--strict needs --against"),
        ("--against main --repeats 5", "--repeats does not go"),
        ("--against main --nvbench-json -", "--nvbench-json does not go"),
        ("--against main --threshold nan", "finite"),
        ("--against main", "no repository"),
        ("--against .", "no other version of bench.py"),
    ],
)
def test_bad_usage(tmp_path, flags, cause):
    write(tmp_path, {"bench.py": ""})
    assert_refused(cli("run", "bench.py", *flags.split(), cwd=tmp_path), cause)


def test_a_run_records_the_commit(tmp_path, monkeypatch):
    def recorded():
        record_commit(run := Run(), tmp_path / "a" / "bench.py")
        return run.commit, run.dirty

    write(tmp_path, {"a/bench.py": ""})
    assert recorded() == (None, False)
    git(tmp_path, "init", "-q")
    assert recorded() == (None, False)
    head = commit(tmp_path, {})
    write(tmp_path, {"run.json": ""})
    monkeypatch.setenv("GIT_DIR", "/nowhere")  # as in a hook of another repository
    assert recorded() == (head, False)
    record_commit(untracked := Run(), tmp_path / "run.json")
    assert untracked.dirty
    write(tmp_path, {"a/bench.py": "changed"})
    assert recorded() == (head, True)


def test_the_export_is_a_whole_checkout_and_changes_nothing(tmp_path):
    library, repository = tmp_path / "library", tmp_path / "my repository"
    commit(library, {"kernel.cu": "old"})
    attributes = "bench export-ignore\n*.bin filter=large\n"
    commit(repository, {".gitattributes": attributes, "bench/b.py": "old", "data.bin": "pointer"})
    git(repository, "submodule", "add", "-q", library, "third party")
    old = commit(repository, {})
    commit(repository / "third party", {"kernel.cu": "new"})
    git(repository, "config", "filter.large.smudge", "echo content")  # as LFS does it
    git(repository, "config", "core.splitIndex", "true")
    git(write(repository, {"bench/b.py": "staged", "bench/c.py": "new"}), "add", "bench/b.py")
    before, header = snapshot(repository), Run()
    known, unknown = repository / "bench/b.py", repository / "bench/c.py"

    with old_code("main", [known], header) as trees:
        names = "bench/b.py", "third party/kernel.cu", "data.bin"
        assert [(trees.old / name).read_text() for name in names] == ["old", "old", "content\n"]
        assert old_files([known, unknown], trees) == ([trees.old / "bench/b.py"], False)
        assert old_files([unknown], trees) == ([trees.old / "bench/c.py"], True)

    assert header.commit == old
    assert not trees.old.exists()
    assert snapshot(repository) == before


def test_a_name_must_be_one_folder_or_one_revision(tmp_path, monkeypatch):
    commit(tmp_path, {"b/bench.py": "", "main/b/bench.py": ""})
    monkeypatch.chdir(tmp_path)
    files = [tmp_path / "b/bench.py"]
    for name, cause in ("main", "both a folder"), ("mian", "shallow clone"), ("", "neither"):
        with pytest.raises(UsageError, match=cause), old_code(name, files, Run()):
            pass
    with old_code("./main", files, Run()) as trees:
        assert (trees.old, trees.new) == (tmp_path / "main", tmp_path)


def side_of(trees, **fields):
    return Side(trees, bytecode=trees.new.with_name("bytecode"), **fields)


class Hook:
    """An editable install's finder, which knows where each package lies."""

    def __init__(self, folder):
        self.folder = folder

    def find_spec(self, name, path, target=None):
        return spec_from_file_location(name, self.folder / "__init__.py") if name == "pkg" else None


def imported(side, install, name="pkg.part"):
    """In a fork: the module's AGE, and the side's refusal."""

    def work(parent):
        install()
        side.enter()
        try:
            parent.tell((import_module(name).AGE, side.refusal()))
        except ImportError as error:
            parent.tell((None, str(error)))

    return told(work)


def told(work):
    child = Child(work, 30)
    try:
        return child.next_message()
    finally:
        child.kill()


@pytest.fixture
def trees(tmp_path):
    """The old tree lies inside the new one, as a second checkout in CI does."""
    for age, root in ("new", tmp_path / "new"), ("old", tmp_path / "new/old"):
        modules = (
            "src/pkg/__init__.py",
            "src/pkg/part.py",
            "src/space/part.py",
            f"src/{age}_only.py",
        )
        write(root, dict.fromkeys(modules, f"AGE = {age!r}"))
    return Trees(tmp_path / "new/old", tmp_path / "new", tmp_path / "new", is_export=False)


@pytest.mark.parametrize("age", ["old", "new"])
def test_each_side_imports_its_own_code(trees, age):
    side = side_of(trees, is_old=age == "old")
    source = side.other / "src"
    for name in "pkg.part", "space.part":
        assert imported(side, lambda: sys.path.append(str(source)), name) == (age, "")
    assert imported(side, lambda: sys.meta_path.append(Hook(source / "pkg"))) == (age, "")
    assert not list(trees.new.rglob("__pycache__"))


def test_a_module_that_only_the_new_side_has_is_not_lent(trees):
    hook = Hook(write(trees.new / "moved", {"__init__.py": "AGE = 'new'"}))
    age, error = imported(side_of(trees, is_old=True), lambda: sys.meta_path.append(hook), "pkg")
    assert (age, error) == (None, f"pkg is only in {trees.new}")


HOOK = """
import sys, importlib.util as util

class Hook:
    def find_spec(name, path, target=None):
        return util.spec_from_file_location(name, %r) if name == "pkg" else None

sys.meta_path.append(Hook)
"""


@pytest.mark.parametrize("install", ["hook", "path"])
def test_a_python_subprocess_imports_its_sides_code(trees, tmp_path, install):
    pth = "import hook" if install == "hook" else str(trees.new / "src")
    hook = HOOK % str(trees.new / "src/pkg/__init__.py")
    packages = str(write(tmp_path / "site-packages", {"editable.pth": pth, "hook.py": hook}))
    source = f"import site; site.addsitedir({packages!r}); import pkg; print(pkg.AGE)"

    def work(parent):
        site.addsitedir(packages)
        side_of(trees, is_old=True).enter()
        parent.tell(subprocess.check_output([sys.executable, "-SP", "-c", source], text=True))

    assert told(work) == "old\n"
    assert not list(trees.new.rglob("__pycache__"))


def misread(side, use):
    """The names of the forbidden files that `use` reads."""
    with noting_reads(forbidden_files(side)) as read:
        use()
    return {file.name for file in read}


def test_the_other_sides_files_are_seen_however_they_are_read(trees):
    write(trees.old, {"kernel.cu": "old", "sizes.txt": "1"})
    write(trees.new, {"kernel.cu": "new", "sizes.txt": "2", "f.c": "int f;"})
    subprocess.run(["cc", "-shared", "-nostdlib", "f.c", "-o", "f.so.1"], cwd=trees.new, check=True)
    bytecode = Path(py_compile.compile(trees.new / "src/pkg/part.py"))

    def use():
        subprocess.run(["cat", trees.new / "kernel.cu"], check=True)
        ctypes.CDLL(str(trees.new / "f.so.1"))
        (trees.new / "sizes.txt").read_text()
        bytecode.read_bytes()

    names = {"kernel.cu", "f.so.1", "sizes.txt", "part.py"}
    assert misread(side_of(trees, is_old=True), use) == names
    assert misread(side_of(trees, is_old=False), use) == set()
    assert misread(side_of(trees, is_old=False), (trees.old / "kernel.cu").read_text)


def test_data_environments_caches_and_outputs_in_the_tree_are_for_both_sides(trees, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(trees.new / "cache"))
    shared = {"data/set.npy": "", "same.cu": "", "env/pyvenv.cfg": "", "env/bin/tool.py": ""}
    shared["cache/kernel.cubin"] = ""
    write(trees.old, {"same.cu": "", "out.csv": "old"})
    os.utime(write(trees.new, shared | {"out.csv": "new"}) / "out.csv", (0, 0))

    def use():
        (trees.new / "out.csv").write_text("newer")
        for name in *shared, "out.csv":
            (trees.new / name).read_text()

    assert misread(side_of(trees, is_old=True), use) == set()


@pytest.mark.parametrize(
    ("project", "origin", "names"),
    [
        ({"pyproject.toml": "project.name = 'My.Project'"}, {}, {"built.so", "tool"}),
        ({"src/setup.py": "setup(name='my-project')"}, {}, {"built.so", "tool"}),
        ({}, {"url": "TREE"}, {"built.so", "tool"}),
        ({}, {"url": "TREE", "dir_info": {"editable": True}}, {"built.so"}),
        (
            {"vendored/pyproject.toml": "project.name = 'my_project'"},
            {"url": "TREE/vendored"},
            set(),
        ),
    ],
)
def test_an_installed_copy_is_known_by_name_or_origin(trees, monkeypatch, project, origin, names):
    record = ["built.so", "../../bin/tool", "p.dist-info/METADATA", "p.pth"]
    metadata = {
        "p.dist-info/RECORD": "".join(f"{name},,\n" for name in record),
        "p.dist-info/METADATA": "Name: my_project",
        "p.dist-info/direct_url.json": json.dumps(origin).replace("TREE", trees.new.as_uri()),
    }
    files = dict.fromkeys([*record, "other.py"], "") | metadata
    packages = write(write(trees.new, project).with_name("venv") / "lib/site-packages", files)
    monkeypatch.syspath_prepend(packages)

    def use():
        for name in files:
            (packages / name).read_text()

    assert misread(side_of(trees, is_old=True), use) == names


@pytest.fixture
def old_version(trees, monkeypatch):
    """Its workers are forks, which start at once."""
    monkeypatch.setattr(Worker, "is_fresh", False)
    import_module("gpudyno.runner.cases")

    def make(body, **flags):
        source = f"""
        import os, time

        @gpudyno.benchmark(device="cpu")
        def case(state):
            is_first = not os.path.exists("ran")
            with open("ran", "a") as log:
                log.write("x")
            {body}
            state.measure(lambda: None, target_samples=5, batch=False)
        """
        files, request = [write_benchmarks(trees.old, source)], Request(outputs={}, **flags)
        monkeypatch.chdir(trees.new)
        return Version("old", side_of(trees, is_old=True), files, request, Run())

    return make


def test_a_file_that_is_opened_only_once_may_be_the_editors_doing(trees, old_version):
    file = trees.new / "src/pkg/part.py"
    old_version(f"is_first and open({str(file)!r})").take_turn(None)
    assert (trees.old / "ran").read_text() == "xx"
    with pytest.raises(UsageError, match=r"part\.py, which is the other side's version"):
        old_version(f"open({str(file)!r})").take_turn(None)


def test_a_stuck_case_is_waited_for_once(trees, old_version):
    version = old_version("time.sleep(100)", hang_timeout=1)
    version.take_turn(None)
    version.take_turn(None)
    assert [result.cause for turn in version.turns for result in turn.values()] == [Cause.HUNG] * 2
    assert (trees.old / "ran").read_text() == "x"


def test_the_old_side_may_lack_a_chosen_benchmark_or_axis(old_version):
    version = old_version("", benchmarks=["case", "newer"], axes=["n=1"], x_axis="n")
    version.take_turn(None)
    assert [(r.benchmark, r.status) for r in version.turns[0].values()] == [("case", "ok")]
    with pytest.raises(UsageError, match="unknown benchmark 'newer'"):
        old_version("", benchmarks=["newer"]).take_turn(None)


def test_a_new_benchmark_file_must_use_old_code(trees):
    side = side_of(trees, is_old=True, borrowed=[trees.old / "src/old_only.py"])
    refusal = imported(side, lambda: sys.path.append(str(trees.new / "src")), "old_only")[1]
    assert "the same code" in refusal


def test_repeats_are_fresh_processes_with_one_result(tmp_path):
    files = {"bench.py": BENCH, "project.py": "SECONDS = 0", "setting": ""}
    head = commit(tmp_path, files)
    flags = "--repeats", 2, "--label", "mine", "--json", "run.json"
    done = cli("run", "bench.py", *flags, cwd=tmp_path, check=True)
    run = gpudyno.load(tmp_path / "run.json")
    assert len({line for line in done.stderr.splitlines() if line.startswith("turn")}) == 2
    assert [len(result.samples["time"]) for result in run] == [20]
    assert (run.label, run.commit, run.dirty, run.interrupted) == ("mine", head, False, False)


def test_a_rank_refuses_what_needs_new_launches(tmp_path):
    write(tmp_path, {"bench.py": ""})
    rank = {"RANK": 0, "WORLD_SIZE": 2, "LOCAL_RANK": 0, "TORCHELASTIC_RUN_ID": os.getpid()}
    for flags in ("--repeats", 2), ("--against", "main"):
        assert_refused(cli("run", "bench.py", *flags, cwd=tmp_path, env=rank), "gpudyno show")
