import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudyno import UsageError
from gpudyno.topology.affinity_file import read_entries, update

choices = st.dictionaries(
    st.integers(0, 15), st.frozensets(st.integers(0, 300), min_size=1), min_size=1
)


def read(path):
    return {gpu: entry.cpus for gpu, entry in read_entries(path).items()}


@pytest.mark.parametrize(
    "data",
    [
        b"## affinity <GPU> cpu1,cpu2,etc\naffinity 0 0,1,2,3\naffinity 1 64,66\n",
        b"\xef\xbb\xbfaffinity 0 0-3\r\n\r\naffinity 1 64,66",
        b"  Affinity\t0\t0 - 2, 3,  # caf\xe9\raffinity 1 66 64\raffinity 1 64,66",
        b"affinity_mode 1\n#affinity 0 9\naffinity\xc2\xa00 0-3\naffinity 01 64,66\n",
    ],
)
def test_an_edited_file_reads_the_same(tmp_path, data):
    (tmp_path / "f").write_bytes(data)
    assert read(tmp_path / "f") == {0: {0, 1, 2, 3}, 1: {64, 66}}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("affinity 1", "has no CPUs"),
        ("affinity gpu1 0", "'gpu1' is no GPU's number"),
        ("affinity 1 3-1", "runs backwards"),
        ("affinity 1 0;1", "'0;1' is no number"),
        ("affinity 1 -1", "'-1' is no number"),
        ("affinity 1 0, -2", "is no number"),
        ("affinity 1 0-999999999", "past the limit"),
        ("affinity 0 1", "other CPUs on line 1"),
        ("afinity 1 0", "starts with 'afinity'"),
        ("affinity,1,0", "starts with"),
        ("4,5,6", "starts with '4,5,6'"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "f").write_text(f"affinity 0 0\r\n\r\n{line}")
    with pytest.raises(UsageError, match=f"f, line 3: .*{cause}"):
        read(tmp_path / "f")


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "no line"), ("affinity 0 0".encode("utf-16"), "UTF-8"), (b"#" * 2**21, "limit")],
    ids=["empty", "utf-16", "huge"],
)
def test_a_bad_file_is_named(tmp_path, data, cause):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(UsageError, match=cause):
        read(tmp_path / "f")


def test_an_update_keeps_other_lines_the_mode_and_a_link(tmp_path):
    path, link = tmp_path / "f", tmp_path / "link"
    path.write_bytes(
        b"\xef\xbb\xbfaffinity 0 9\r\naffinity_mode \xe9\r\naffinity 1 7\r\n affinity 5 5\r\nend"
    )
    path.chmod(0o640)
    link.symlink_to(path)
    update(link, {0: {2, 1}}, keep={1})
    assert path.read_bytes() == (
        b"\xef\xbb\xbfaffinity_mode \xe9\r\naffinity 1 7\r\nend\r\naffinity 0 1,2\r\n"
    )
    assert (path.stat().st_mode & 0o777, link.is_symlink()) == (0o640, True)


def test_a_long_file_keeps_its_lines(tmp_path):
    (path := tmp_path / "f").write_text(others := "# a comment\n" * 5000)
    update(path, {0: {1}}, keep=())
    assert (path.read_text(), read(path)) == (f"{others}affinity 0 1\n", {0: {1}})


@given(choices, choices)
def test_what_is_written_is_read(tmp_path_factory, old, new):
    path = tmp_path_factory.mktemp("file") / "f"
    update(path, old, keep=())
    update(path, new, keep=old.keys() - new.keys())
    assert read(path) == old | new


@given(st.text("afinty 019,-#\r\n\t²", max_size=12))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("file") / "f"
    path.write_text(f"affinity 7 {text}")
    try:
        entries = read(path)
    except UsageError as error:
        entries = {7: ", line " in str(error)}
    assert entries[7]
