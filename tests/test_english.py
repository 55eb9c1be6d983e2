"""No logic reads a reason, a note or a message, so rewording one cannot change a verdict."""

import ast

import pytest

from commands import ROOT

SOURCE = ROOT / "src" / "gpudyno"
READERS_OF_FOREIGN_WORDS = {"results/migration.py", "results/nvbench/read.py"}
ENGLISH = {"reason", "note", "notes", "advice", "against"}
MATCHING = {"startswith", "endswith", "find", "search", "match", "fullmatch", "findall"}


def is_english(node):
    """Whether it is a reason, a note or a message, by what the code calls it."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name in ENGLISH
        case ast.Call(func=ast.Name(id="str"), args=[ast.Name(id="error")]):
            return True
        case ast.BoolOp(values=[first, *_]) | ast.Call(func=ast.Name(id="str"), args=[first]):
            return is_english(first)
    return False


def is_wording(node, operator):
    """A single word that is compared whole is a name, such as that of a stopping rule."""
    match node:
        case ast.Constant(value=str(text)):
            return " " in text or isinstance(operator, ast.In | ast.NotIn)
        case ast.Name(id=name):
            return name.isupper()
    return False


def matches_english(node):
    match node:
        case ast.Call(func=ast.Attribute(value=subject, attr=method), args=arguments):
            return method in MATCHING and any(map(is_english, [subject, *arguments]))
        case ast.Compare(left=left, ops=[operator], comparators=[right]):
            sides = (left, right), (right, left)
            return any(is_english(one) and is_wording(other, operator) for one, other in sides)
    return False


@pytest.mark.parametrize(
    ("code", "is_caught"),
    [
        ('re.search("wrong data", result.reason or "")', True),
        ('any(note.startswith("Host memory") for note in result.notes)', True),
        ('"no room" in str(error)', True),
        ("result.finding.advice == BUSY_ADVICE", True),
        ("NO_MATCH not in run.notes", True),
        ('stop.reason == "timeout"', False),
        ("note not in result.notes", False),
        ("result.cause is Cause.WRONG_DATA", False),
    ],
)
def test_the_guard_knows_a_match_of_english(code, is_caught):
    assert any(map(matches_english, ast.walk(ast.parse(code)))) == is_caught


def test_no_logic_reads_english():
    found = [
        f"{path.relative_to(SOURCE)}:{node.lineno}: {ast.unparse(node)}"
        for path in SOURCE.rglob("*.py")
        if str(path.relative_to(SOURCE)) not in READERS_OF_FOREIGN_WORDS
        for node in ast.walk(ast.parse(path.read_text()))
        if matches_english(node)
    ]
    assert not found, "\n".join(["Read a Cause or a Flag instead:", *found])
