"""A rank's links to its parent and children in a tree of all ranks, with a limit on each wait."""

import os
from collections.abc import Callable, Sequence
from typing import Protocol

from gpudyno import clock

_CHILDREN = 8
_SECONDS_OF_SPINNING, _LONGEST_SLEEP = 2e-3, 0.02


class Mailbox(Protocol):
    """Carries messages between two ranks, in order. Its methods raise OSError."""

    def send(self, receiver: int, message: bytes) -> None:
        """Send without waiting for the receiver."""

    def receive(self, sender: int) -> bytes | None:
        """The next message, or None if none has come yet."""

    def close(self) -> None:
        """Remove what it has left on a disk. Rank 0 does so for all, when no more will be sent."""


class Tree:
    """Rank 0 is the root. A thousand ranks make four levels."""

    def __init__(
        self, mailbox: Mailbox, rank: int, size: int, on_waiting: Callable[[], None] = lambda: None
    ) -> None:
        self.mailbox, self.rank, self.size = mailbox, rank, size
        self.parent = (rank - 1) // _CHILDREN if rank else None
        self.children = range(size)[_CHILDREN * rank + 1 :][:_CHILDREN]
        self.depth = 0
        while rank:
            rank, self.depth = (rank - 1) // _CHILDREN, self.depth + 1
        self.on_waiting = on_waiting

    def receive(self, senders: Sequence[int], timeout: float) -> dict[int, bytes]:
        """A message from each of these ranks that sends one in time."""
        messages: dict[int, bytes] = {}
        countdown = clock.Countdown(timeout)
        while True:
            for sender in senders:
                if sender not in messages and (message := self.mailbox.receive(sender)) is not None:
                    messages[sender] = message
            if len(messages) == len(senders) or countdown.is_over():
                return messages
            if (waited := countdown.seconds()) < _SECONDS_OF_SPINNING:
                os.sched_yield()
            else:
                self.on_waiting()
                clock.sleep(min(waited / 20, _LONGEST_SLEEP))

    def receive_one(self, sender: int, timeout: float) -> bytes | None:
        """That rank's next message, if it comes in time."""
        return self.receive([sender], timeout).get(sender)
