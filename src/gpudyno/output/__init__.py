"""Terminal, CSV and Markdown, made from results alone."""
