"""The classes that a column of labels or tags gives, where the user names none."""

import functools
import unicodedata

import numpy as np

from asyncloader.index import Cells
from asyncloader.index.labels import Labels
from asyncloader.index.strings import equal_to


def settled(labels: Labels, text: Cells) -> Labels:
    """The same order on every system. Names that seem to be one, typed in two ways, raise."""
    if labels.classes is None:
        return labels
    seen: dict[str, str] = {}
    for name in labels.classes:
        # Single letters differ by their case in sets of characters.
        key = unicodedata.normalize("NFKC", name).casefold().rstrip(".") if len(name) > 1 else name
        if (other := seen.setdefault(key, name)) != name:
            problem = f"{{cell}} is much like {other!r}; correct one, or pass both in classes="
            text.text().refuse(functools.partial(equal_to, text=name), problem)
    composed = [unicodedata.normalize("NFC", name) for name in labels.classes]
    if composed == labels.classes:
        return labels
    places = np.argsort(np.argsort(np.array(composed, object))).astype(labels.values.dtype)
    return Labels(places[labels.values], sorted(composed))
