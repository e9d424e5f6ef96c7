"""How far an epoch has been delivered."""

from dataclasses import dataclass, field, replace
from typing import Any

Mark = dict[str, Any]
"""What a feed needs in order to carry on after some batch. It is JSON-safe."""


@dataclass
class Position:
    """Counted at delivery, so it never includes what was only prefetched. It is JSON-safe."""

    epoch: int
    next: int = 0
    """One more than the highest batch number delivered."""
    pending: list[int] = field(default_factory=list)
    """Lower numbers that have not been delivered, as happens with `in_order=False`."""
    mark: Mark | None = None
    """From which the feed can reach every undelivered batch."""
    layout: dict[str, Any] = field(default_factory=dict)
    """What the batch numbers mean: the batch size and, over ranks, the deal."""
    failures_in_a_row: int = 0
    good_samples: int = 0
    following: int | None = None
    """The epoch that comes after this one, if a peek inside this one has used up the next."""

    def __post_init__(self) -> None:
        self._early_marks: list[tuple[int, Mark]] = []

    def copy(self) -> "Position":
        """One that later deliveries do not change. Marks are replaced, never changed in place."""
        return replace(self, pending=list(self.pending), layout=dict(self.layout))

    @property
    def has_begun(self) -> bool:
        """After a change of ranks, the batches of the epoch's rest are numbered from 0 again."""
        return bool(self.next or self.layout.get("start"))

    def is_delivered(self, number: int) -> bool:
        return number < self.next and number not in self.pending

    def deliver(self, number: int, mark: Mark | None) -> None:
        """Lists are replaced and never changed in place, so a shallow copy can undo a delivery."""
        if number == self.next:
            self.next += 1
        elif number > self.next:
            self.pending, self.next = [*self.pending, *range(self.next, number)], number + 1
        else:
            self.pending = [other for other in self.pending if other != number]
        if mark is None:
            return
        oldest = min(self.pending, default=self.next)
        if number > oldest:
            self._early_marks = [*self._early_marks, (number, mark)]
            return
        usable = [(number, mark), *(early for early in self._early_marks if early[0] < oldest)]
        self._early_marks = [early for early in self._early_marks if early[0] > oldest]
        _, self.mark = max(usable, key=lambda numbered: numbered[0])
