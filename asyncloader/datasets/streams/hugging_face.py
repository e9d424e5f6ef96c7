"""The streams of Hugging Face's `datasets`, whose states mean something else than a loader expects.

Such a stream starts over at each pass, though its state still names the place where the last one
stopped. A state that is loaded holds for every later pass, until `set_epoch` is called. And no
state holds what is in the buffer of its `shuffle`.
"""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

_BEGINNING: dict[str, Any] = {}


def is_hugging_face_stream(source: Any) -> bool:
    module = sys.modules.get("datasets.iterable_dataset")
    return isinstance(source, getattr(module, "IterableDataset", ()))


def for_one_pass(source: Any) -> Any:
    """What to iterate for `source`, and to ask for its state."""
    return HuggingFaceStream(source) if is_hugging_face_stream(source) else source


def has_own_buffer(source: Any) -> bool:
    """Whether the result of `for_one_pass` can only be replayed from the beginning."""
    return isinstance(source, HuggingFaceStream) and source.shuffles


class HuggingFaceStream:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._loaded, self._has_begun = _BEGINNING, False
        # If the library's inside has changed, replaying is slow but still right.
        self.shuffles = not hasattr(dataset, "_ex_iterable") or _shuffles(dataset._ex_iterable)

    def __iter__(self) -> Iterator[Any]:
        loaded, self._loaded, self._has_begun = self._loaded, _BEGINNING, True
        if loaded:
            self._dataset.load_state_dict(loaded)
        try:
            items = iter(self._dataset)
            first = list(itertools.islice(items, 1))  # only now does it look at the state
        finally:
            if loaded:
                self._dataset.load_state_dict(_BEGINNING)
        yield from first
        yield from items

    def state_dict(self) -> dict[str, Any]:
        return dict(self._dataset.state_dict() if self._has_begun else self._loaded)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loaded, self._has_begun = state, False


def _shuffles(stage: Any) -> bool:
    if type(stage).__name__ == "BufferShuffledExamplesIterable":
        return True
    inner = [stage.ex_iterable] if hasattr(stage, "ex_iterable") else []
    return any(map(_shuffles, [*inner, *getattr(stage, "ex_iterables", ())]))
