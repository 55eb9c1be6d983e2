"""A stopping rule of your own: gpudyno run examples/own_rule.py"""

import gpudyno


class NoNewBest:
    """Stops once so many samples in a row have not beaten the best."""

    def __init__(self, streak):
        self.streak, self.best, self.since_best = streak, float("inf"), 0

    def add(self, seconds):
        self.since_best = 0 if seconds < self.best else self.since_best + 1
        self.best = min(self.best, seconds)

    def done(self):
        return self.since_best >= self.streak

    def unmet(self):
        return [] if self.done() else ["The best time was still improving."]


@gpudyno.benchmark(device="cpu")
def total(state):
    state.measure(lambda: sum(range(1000)), stopping_criterion=NoNewBest(50), batch=False)
