import re

import pytest

from commands import ROOT
from manual import PAGES


def links(page):
    """The file and the anchor that each link on the page leads to."""
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    prose = re.sub("```.*?```", "", page.read_text().lower(), flags=re.DOTALL)
    headings = re.findall("^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_links_to_every_page():
    readme = ROOT / "README.md"
    linked = {target for target, _ in links(readme)}
    assert {page.resolve() for page in PAGES if page != readme} <= linked


def test_the_pages_that_the_code_names_exist():
    sources = [
        path for top in ("src", "benchmarks", "examples") for path in ROOT.glob(f"{top}/**/*.py")
    ]
    named = {name for path in sources for name in re.findall(r"docs/\S+?\.md", path.read_text())}
    assert [name for name in named if not (ROOT / name).exists()] == []
