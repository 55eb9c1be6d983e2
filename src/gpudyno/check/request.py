"""What the user has asked of a check."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpudyno.check.part import Part, Scope


@dataclass(frozen=True)
class Request:
    """The parts to run, and the flags of `gpudyno check`. All ranks have the same."""

    parts: Sequence[Part]
    devices: str | None
    hang_timeout: float
    baseline: Path | None
    outputs: dict[str, str]
    quiet: bool
    shared_dir: Path | None
    wait: float

    def parts_in(self, *scopes: Scope) -> list[Part]:
        return [part for part in self.parts if part.scope in scopes]
