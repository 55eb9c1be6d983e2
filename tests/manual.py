"""Reading the docs, so that tests can run their examples."""

import re

from commands import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "benchmarks/README.md"])


def section(page, heading=None):
    """The text of a page in docs/, or of one `##` section of it."""
    text = (ROOT / "docs" / page).read_text()
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text


def blocks(page, language, heading=None):
    """The code blocks of that language."""
    found = re.findall(f"```{language}\n(.*?)```", section(page, heading), re.DOTALL)
    assert found, f"{page} has no {language} block"
    return found
