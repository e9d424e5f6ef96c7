"""Keeping samples as they were submitted, for code that may change them in place."""

import copy
from typing import Any

from asyncloader.collate.nesting import members_of, parts_of
from asyncloader.collate.tensors import is_tensor
from asyncloader.serving.requests import Request

_IMMUTABLE = frozenset({int, float, bool, str, bytes, object, type(None)})


class Snapshots:
    """The first try of a batch gets the submitted objects, and each later one fresh copies."""

    def __init__(self) -> None:
        self._kept: dict[Request, Any] = {}
        self.lost: dict[Request, Exception] = {}
        """The requests that cannot be tried again, and why their samples cannot be copied."""

    def samples_of(self, requests: list[Request]) -> list[Any]:
        copier = _Copier()
        if self._kept or self.lost:
            return [copier.copy(self._kept[request]) for request in requests]
        for request in requests:
            try:
                self._kept[request] = copier.copy(request.sample)
            except Exception as error:
                self.lost[request] = error.with_traceback(None)
                copier = _Copier()  # it may hold half-made copies
        return [request.sample for request in requests]


class _Copier:
    """Makes deep copies. What several samples share is copied once."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}
        self._originals: list[Any] = []  # so that their ids stay theirs

    def copy(self, sample: Any) -> Any:
        if type(sample) in _IMMUTABLE:
            return sample
        self._take_shortcuts(sample)
        return copy.deepcopy(sample, self._copies)

    def _take_shortcuts(self, value: Any) -> None:
        if id(value) in self._copies:
            return
        self._originals.append(value)
        if type(value) in _IMMUTABLE or callable(value):  # a model or a callback is no data
            self._copies[id(value)] = value
        elif type(value) is list and _IMMUTABLE.issuperset(map(type, value)):
            self._copies[id(value)] = value.copy()  # rather than a call for each token
        elif is_tensor(value):
            self._copies[id(value)] = value.clone()  # rather than a view's whole storage
        elif parts := parts_of(value):
            for member in members_of(parts):
                self._take_shortcuts(member)
