"""From results to verdicts. Nothing here measures, and the cost is linear in the results."""
