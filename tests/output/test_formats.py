import csv
import io

import pytest
from hypothesis import given
from markdown_it import MarkdownIt

from gpudyno.output.csv import to_csv
from gpudyno.output.markdown import to_markdown
from gpudyno.output.terminal import to_text

import made_up

TRICKY = ["a|b", "<b>x</b>", "**x** _y_ `z`", "[x](y) ![x](y)", "&amp; \\", "~~x~~", "a_b #1"]


def rows(run):
    return list(csv.DictReader(io.StringIO(to_csv(run))))


def visible(text):
    return text.replace("\N{ZERO WIDTH SPACE}", "")


def test_the_terminal_table():
    lines = to_text(made_up.scripted_run()).splitlines()
    assert lines[0] == "scale on gpu:0 (Scripted GPU)"
    assert " ".join(lines[1].split()) == "n Samples Time +/- In a loop Noise Notes"
    assert " ".join(lines[3].split()) == "2^20 64 100.0 us 250.0 ns 100.0 us 0.02%"
    assert lines[4].split() == ["2^40", "skipped", "[1]"]
    assert lines[5] == "[1] too big"


def test_an_unresolved_time_shows_its_ceiling():
    assert "< 830.0 ns" in to_text(made_up.scripted_run(microseconds=0.05))


def test_csv_has_unscaled_numbers_and_blanks():
    run = made_up.scripted_run(status="mine")
    measured, skipped = rows(run)
    assert float(measured["time_low (s)"]) == run.results[0].metrics["time"].low
    assert (measured["n"], measured["status"], measured["params.status"]) == (
        "1048576",
        "ok",
        "mine",
    )
    assert (skipped["time (s)"], skipped["reason"]) == ("", "too big")


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1"])
def test_csv_holds_no_formula(formula):
    row = rows(made_up.scripted_run(name=formula, offset=-1, **{formula: formula}))[0]
    assert row["benchmark"] == row[f"'{formula}"] == f"'{formula}"
    assert row["offset"] == "-1"


@pytest.mark.parametrize("name", TRICKY)
def test_names_stay_text_in_markdown(name):
    markdown = to_markdown(made_up.scripted_run(name=name, kind=name))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    pieces = [piece for token in tokens for piece in token.children or []]
    assert {piece.type for piece in pieces} == {"text"}
    assert [visible(piece.content) for piece in pieces].count(name) == 2


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("@torch", r"\@&#8203;torch"),
        ("try #12", r"try \#&#8203;12"),
        ("cub::zap::sum", "cub::&#8203;zap::sum"),
        ("gpu:0 at 18:41:07", "gpu:0 at 18:41:07"),
    ],
)
def test_names_become_no_mention_reference_or_emoji_on_github(name, written):
    assert to_markdown(made_up.scripted_run(name=name)).startswith(f"## {written} on gpu:0 ")


@pytest.mark.parametrize("name", [*TRICKY, "- x", "1. x", "---", "+ x", "> x", "=1+1", "@a"])
def test_names_stay_text_in_verdicts_and_notes(name):
    run = made_up.every_kind(name)
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(to_markdown(run))
    blocks = {token.tag for token in tokens} - {"table", "thead", "tbody", "tr", "th", "td"}
    assert blocks == {"", "h2", "p"}
    assert {piece.type for token in tokens for piece in token.children or []} == {"text"}
    assert visible(tokens[-2].children[0].content) == name
    assert to_text(run).endswith(f"\n{name}\n")
    cells = [cell for row in csv.reader(io.StringIO(to_csv(run))) for cell in row]
    assert [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))] == []


def test_escape_codes_reach_no_output():
    run = made_up.every_kind("\x1b[2J\u202e\r")
    for writer in to_text, to_markdown, to_csv:
        assert writer(run).replace("\n", "").isprintable()
        assert "u202e" in writer(run)


def test_a_benchmark_on_many_hosts_is_one_table():
    lines = to_text(made_up.run_of(made_up.case(host=f"n{at}") for at in range(9))).splitlines()
    assert (lines[0], len(lines)) == ("k", 3 + 9)
    assert lines[-1].split() == ["n8", "gpu:0", "10.00", "us", "100.0", "ns"]


@given(made_up.runs)
def test_any_run_prints_without_control_characters(run):
    for writer in to_text, to_markdown, to_csv:
        assert writer(run).replace("\n", "").isprintable()
    assert len(rows(run)) == len(run.results)
