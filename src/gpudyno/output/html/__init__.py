"""The report: one HTML file with verdicts, charts and tables, made from results alone."""
