"""Reading pickles of plain data and uint8 arrays without running anything that they name."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class PickledArray:
    """Stands in for numpy's constructors, which can themselves be made to follow raw pointers."""

    def __init__(self, *arguments: Any) -> None:
        self._state: Any = None
        if len(arguments) == 4:  # protocol 5 passes the parts to the constructor
            content, dtype, shape, order = arguments
            self._state = (1, shape, dtype, order == "F", content)

    def __setstate__(self, state: Any) -> None:
        self._state = state

    def to_numpy(self) -> NDArray[np.uint8]:
        _, shape, dtype, column_major, content = self._state
        if dtype.code != "u1":
            raise ValueError(f"it holds an array of type {dtype.code}, not uint8")
        return np.frombuffer(content, np.uint8).reshape(shape, order="F" if column_major else "C")


class _PickledDtype:
    def __init__(self, code: str | bytes, *flags: Any) -> None:
        self.code = as_text(code)

    def __setstate__(self, state: Any) -> None:
        pass


_STAND_INS: dict[str, Any] = {
    "numpy.core.multiarray._reconstruct": PickledArray,
    "numpy.core.numeric._frombuffer": PickledArray,
    "numpy.ndarray": PickledArray,
    "numpy.dtype": _PickledDtype,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # how protocol 2 writes bytes
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module}.{name}".replace("._core.", ".core."))
        if stand_in is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not plain data")
        # Behind a function of its own, since a pickle can set attributes on what it is given.
        return lambda *arguments: stand_in(*arguments)


def load_fields(path: Path) -> dict[str, Any]:
    """The dict in a pickle file, its keys as text. Python 2's other strings stay bytes."""
    with path.open("rb") as file:
        try:
            return {
                as_text(key): value.to_numpy() if isinstance(value, PickledArray) else value
                for key, value in _PlainUnpickler(file, encoding="bytes").load().items()
            }
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise ValueError(f"cannot read {path}: {error}") from error


def as_text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value
