"""The report in a real Chromium."""

import json
import os
import shutil
from html import unescape

from gpudyno.output.html.page import to_html

import made_up
from commands import execute
from rigs import require_programs

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"""
# The report runs no script, so a page around it looks at it, at a phone's width and a desktop's.
PROBE = """
<iframe src="report.html" width="360"></iframe><iframe src="report.html" width="1280"></iframe>
<script>
onload = () => document.body.textContent = JSON.stringify([frames[0], frames[1]].map(frame => {
  const page = frame.document, top = id => page.querySelector(id).getBoundingClientRect().top;
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    decoded: [...page.images].filter(image => image.naturalWidth > 0 && image.width > 250).length,
    fetched: frame.performance.getEntriesByType("resource").length,
    verdicts_first: top("#verdicts") < top("img"),
    text: page.body.innerText,
    has_markup: page.querySelector("u") !== null,
  };
}));
</script>
"""


def test_the_report_opens_offline_and_fits_the_window(tmp_path):
    require_programs("chromium")
    name = f"<u>{'long' * 40}</u>"
    source = to_html(made_up.every_kind(name))
    (tmp_path / "report.html").write_text(source)
    (tmp_path / "probe.html").write_text(PROBE)
    done = execute(
        shutil.which("chromium"),
        *FLAGS.split(),
        *["--no-sandbox"] * (os.geteuid() == 0),  # without it, it does not start as root
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "probe.html").as_uri(),
        check=True,
    )
    narrow, wide = json.loads(unescape(done.stdout.partition("<body>")[2].partition("</body>")[0]))
    for seen in narrow, wide:
        assert name in seen.pop("text")
        assert seen == {
            "overflow": 0,
            "decoded": source.count("<figure>"),
            "fetched": 0,
            "verdicts_first": True,
            "has_markup": False,
        }
