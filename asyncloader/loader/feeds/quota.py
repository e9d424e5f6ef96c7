"""Reading a filtered stream no further than its epoch needs."""

from asyncloader.loader.position import Mark


class Quota:
    """How far a source may be read when `limit` of its records must pass the filters.

    A source that goes on in the next epoch would lose whatever was taken beyond the last sample.
    So a record is taken only if it is needed even when all those in flight pass. A batch of records
    is cut short only when none are in flight, so its size does not depend on timing.
    """

    def __init__(self, limit: int, batch_size: int, resumed: Mark) -> None:
        self._limit, self._batch_size = limit, batch_size
        self._end_of_replay: int = resumed.get("end", 0)
        self.note(resumed.get("skip_to", 0), resumed.get("kept", 0))

    def note(self, filtered: int, kept: int) -> None:
        """Of the first `filtered` records, `kept` have passed."""
        self._known = filtered, filtered + self._limit - kept  # as one, for the source's thread

    def end(self, position: int) -> int:
        """Where the batch that holds the record at `position` must end, at the latest."""
        return self._end_of_replay if position < self._end_of_replay else self._known[1]

    def may_begin_batch(self, position: int) -> bool:
        filtered, end = self._known
        is_replayed = position < self._end_of_replay
        return is_replayed or position + self._batch_size <= end or position == filtered
