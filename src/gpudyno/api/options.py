"""The keywords that set the sampling, typed so that an editor shows them."""

from collections.abc import Callable
from typing import Literal, TypedDict

from gpudyno.engine.rules import Rule


class Options(TypedDict, total=False):
    """Times are in seconds, and shares are fractions. `Settings` has the defaults."""

    stopping_criterion: (
        Literal["median", "stdrel", "entropy", "sample-count"] | Rule | Callable[[], Rule]
    )
    precision: float
    min_time: float
    max_noise: float
    max_angle: float
    min_r2: float
    target_samples: int
    min_samples: int
    timeout: float
    skip_time: float
    cold_warmup_runs: int
    cold_max_warmup_walltime: float
    batch: bool
    batch_target_time: float
    throttle_threshold: float
    throttle_recovery_delay: float
    flush: bool
    gate: bool
    timer: Literal["auto", "cupti", "events"]
    sustained: bool
    run_once: bool
    energy: bool
