"""The report: one HTML file with verdicts, charts and tables, made from results alone."""

import logging

# On import it warns of a read-only home and of building its font cache. Neither harms a chart.
logging.getLogger("matplotlib").setLevel(logging.ERROR)
