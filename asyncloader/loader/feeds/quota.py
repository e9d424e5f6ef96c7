"""Reading a filtered stream no further than its epoch needs."""

from asyncloader.loader.position import Mark


class Quota:
    """How far a source may be read when `limit` of its records must pass the filters.

    A source that goes on in the next epoch would lose whatever was taken beyond the last sample.
    So it is read in portions, each no longer than the number of samples that are still missing. A
    portion begins only once the last has been filtered, so its size does not depend on timing.
    """

    def __init__(self, limit: int, batch_size: int, resumed: Mark) -> None:
        self._limit, self._batch_size = limit, batch_size
        self._resumed_end: int = resumed.get("end", 0)
        self._portion = range(self._resumed_end)
        self.note(resumed.get("skip_to", 0), resumed.get("kept", 0))

    def note(self, filtered: int, kept: int) -> None:
        """Of the first `filtered` records, `kept` have passed."""
        if filtered >= self._portion.stop:
            missing = self._limit - kept
            in_whole_batches = missing - missing % self._batch_size
            self._portion = range(filtered, filtered + (in_whole_batches or missing))

    def end(self, position: int) -> int:
        """Where the portion that holds the record at `position` ends."""
        return self._resumed_end if position < self._resumed_end else self._portion.stop

    def may_begin_batch(self, position: int) -> bool:
        """Also in an empty portion, where the source finds that the epoch is over."""
        portion = self._portion
        return position < portion.stop or not portion
