"""Which kernels of a case changed, appeared or went. They explain a verdict, and change none."""

from gpudyno.comparison.metrics import is_ceiling, side_of
from gpudyno.comparison.spread import widened
from gpudyno.results.model import Kernel, KernelChange, Result
from gpudyno.stats.ratios import ratio

# Of all the kernels' time. Among a model's hundreds, some tiny ones move in every run.
_SMALLEST_SHARE = 0.005


def kernel_changes(old: Result, new: Result, threshold: float, spread: float) -> list[KernelChange]:
    """The kernels that changed, largest change first. Both runs must have kernels."""
    if not (old.kernels and new.kernels):
        return []
    before, after = ({kernel.name: kernel for kernel in r.kernels} for r in (old, new))
    pairs = [KernelChange(name, before.get(name), after.get(name)) for name in after | before]
    total = max(sum(kernel.time.value for kernel in r.kernels) for r in (old, new))

    def has_changed(pair: KernelChange) -> bool:
        if pair.old is None or pair.new is None or _counts_differ(pair.old, pair.new):
            return True
        if is_ceiling(old) or is_ceiling(new) or abs(pair.difference()) < _SMALLEST_SHARE * total:
            return False
        sides = side_of(new, pair.new.time), side_of(old, pair.old.time)
        change = widened(ratio(*sides, among=len(pairs)), spread)
        return change.low > 1 + threshold or change.high < 1 / (1 + threshold)

    return sorted(filter(has_changed, pairs), key=lambda pair: -abs(pair.difference()))


def _counts_differ(old: Kernel, new: Kernel) -> bool:
    """Whether two whole counts differ. Means over unlike calls would differ by chance."""
    return old.count != new.count and old.count % 1 == new.count % 1 == 0
