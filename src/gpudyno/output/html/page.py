"""The page."""

from html import escape

from gpudyno.output.terminal import to_text
from gpudyno.results.model import Run


def to_html(run: Run) -> str:
    """One file that needs no network."""
    return f'<!doctype html><meta charset="utf-8"><pre>{escape(to_text(run))}</pre>\n'
