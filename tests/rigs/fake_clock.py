"""A clock for ranks that are threads. One runs at a time, and sleeping takes no real time."""

import heapq
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count


class FakeClock:
    def __init__(self):
        self._time, self._sleepers, self._order = 0.0, [], count()

    def now(self):
        return self._time

    def sleep(self, seconds):
        alarm = self._alarm(seconds)
        self._wake_the_next()
        alarm.wait()

    def run(self, *functions):
        """Call the functions side by side, and give what they return."""

        def call(function, alarm):
            alarm.wait()
            try:
                return function()
            finally:
                self._wake_the_next()

        with ThreadPoolExecutor(len(functions)) as pool:
            calls = [pool.submit(call, function, self._alarm(0)) for function in functions]
            self._wake_the_next()
        return [one.result() for one in calls]

    def _alarm(self, seconds):
        alarm = threading.Event()
        heapq.heappush(self._sleepers, (self._time + seconds, next(self._order), alarm))
        return alarm

    def _wake_the_next(self):
        if self._sleepers:
            self._time, _, alarm = heapq.heappop(self._sleepers)
            alarm.set()
