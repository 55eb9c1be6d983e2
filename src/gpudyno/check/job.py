"""All of a check's judging, for one node or a thousand. Pure, and linear in the results."""

from gpudyno.check import cores, judge, links
from gpudyno.results.model import Run


def judged(run: Run, baseline: Run | None) -> Run:
    """With verdicts on the ranks' cores, the links, and each node's own results."""
    run = cores.judge(run)
    return judge.judge(links.judge(run, baseline, cores.slowed_nodes(run)), baseline)
