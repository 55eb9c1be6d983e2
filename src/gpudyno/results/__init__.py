"""Runs, results and metrics, and their files."""
