"""Which copy of a remote file a credential may be served, and what to ask the server first."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from asyncloader.storage.cache import release_0_1
from asyncloader.storage.cache.appender import Blob
from asyncloader.storage.cache.catalogue import Entry
from asyncloader.storage.cache.sources import Source
from asyncloader.storage.cache.store import Relabel, Store
from asyncloader.storage.validators import is_strong_etag

_MOST_CREDENTIALS = 8  # the ranks of one machine may each have their own token


class Note(NamedTuple):
    """What an entry says about its copy. Release 0.1.0 wrote only the first two."""

    validator: str | None
    content: Any
    """A file's hash, or a stream's size."""

    endpoint: str | None = None
    credentials: Sequence[str] = ()
    """Those for which the server has confirmed this content, since the entry's `checked`."""

    pieces: str = ""
    """What a stream's pieces are called."""


class Copy(NamedTuple):
    name: str
    entry: Entry
    note: Note


class Reply(NamedTuple):
    """What the server said about a source."""

    source: Source
    asked: float
    old: Copy | None
    validator: str | None
    content: Any
    data: bytes | None
    """None if the source still has the content of `old`."""

    pieces: str = ""


class Copies:
    """A source's latest download lies under its name, for any credential to ask the server about.

    One that another credential's download displaces moves to a name of its own.
    """

    def __init__(self, store: Store, immutable: bool) -> None:
        self.store = store
        self.immutable = immutable

    def is_current(self, source: Source, copy: Copy) -> bool:
        """Whether it may be served without a request."""
        return source.credential in copy.note.credentials and self._is_fresh(copy)

    def remembered(self, source: Source) -> Copy | None:
        """The credential's own copy, if it is known without a look at the disk."""
        entry = self.store.remembered(source.name)
        if entry and source.credential in (note := Note(*entry.note)).credentials:
            return Copy(source.name, entry, note)
        name = _displaced_name(source.name, source.credential)
        return _copy(name, self.store.remembered(name))

    def find(self, source: Source) -> Copy | None:
        return self.remembered(source) or self.find_all([source])[0]

    def find_all(self, sources: Sequence[Source]) -> list[Copy | None]:
        """For each source, its credential's own copy, or else any other. Blocks."""
        copies = self._find_named([source.name for source in sources])
        elsewhere = {}
        for position, (source, copy) in enumerate(zip(sources, copies, strict=True)):
            if copy and source.credential not in copy.note.credentials:
                elsewhere[position] = _displaced_name(source.name, source.credential)
            elif not copy and source.name_in_0_1 != source.name:
                elsewhere[position] = source.name_in_0_1
        for position, copy in zip(elsewhere, self._find_named([*elsewhere.values()]), strict=True):
            # What a later release wrote under an earlier name is another source's.
            if copy and (copies[position] or copy.note.endpoint is None):
                copies[position] = copy
        return copies

    def validator_for(self, source: Source, copy: Copy) -> str | None:
        """The validator, if a server that matches it thereby vouches for the copy's bytes."""
        validator, _, endpoint, credentials, _ = copy.note
        if source.credential in credentials:
            return validator
        if not (validator and is_strong_etag(validator)):
            return None
        return validator if endpoint in (None, source.endpoint) else None

    def is_proven(self, copy: Copy) -> bool:
        """Whether an entry of release 0.1.0 has the bytes that its ETag stands for. Blocks."""
        data = self.store.view(copy.name, copy.entry)
        return data is not None and release_0_1.is_digest_of(copy.note.validator or "", data)

    def record(self, replies: Sequence[Reply]) -> None:
        """Keep what is new, and note what was confirmed. Blocks."""
        confirmed, relabels, blobs = {}, [], []
        for source, asked, old, validator, content, data, pieces in replies:
            is_own = old is not None and source.credential in old.note.credentials
            name = old.name if old and is_own else source.name
            note = Note(validator, content, source.endpoint, [source.credential], pieces)
            if data is not None:
                if old:
                    relabels += self._make_way(old, is_own)
                blobs.append(Blob(name, data, list(note), asked))
            elif old and note == old.note:
                confirmed[name] = old.entry
            elif old:
                if old.note.credentials and self._is_fresh(old) and validator == old.note.validator:
                    others = [each for each in old.note.credentials if each != source.credential]
                    credentials = [*others, source.credential][-_MOST_CREDENTIALS:]
                    note, asked = note._replace(credentials=credentials), old.entry.checked
                relabels.append(Relabel(old.name, old.entry, name, list(note), asked))
        self.store.confirm(confirmed, min(reply.asked for reply in replies))
        self.store.relabel(relabels)
        self.store.put(blobs)

    def _make_way(self, old: Copy, is_own: bool) -> list[Relabel]:
        """The file may have changed, or `old` may still be right for its own credential."""
        if is_own or not old.note.credentials or self.store.full:
            self.store.discard(old.name, old.entry)
            return []
        credential = old.note.credentials[-1]
        note = old.note._replace(credentials=[credential])
        name = _displaced_name(old.name, credential)
        return [Relabel(old.name, old.entry, name, list(note), old.entry.checked)]

    def _find_named(self, names: Sequence[str]) -> list[Copy | None]:
        return list(map(_copy, names, self.store.find_all(names)))

    def _is_fresh(self, copy: Copy) -> bool:
        return self.immutable or self.store.run_started <= copy.entry.checked <= time.time()


def _copy(name: str, entry: Entry | None) -> Copy | None:
    return entry and Copy(name, entry, Note(*entry.note))


def _displaced_name(name: str, credential: str) -> str:
    return f"for {credential} {name}"
