"""Eight bytes of an array at once, at any index, as a uint64 whose highest byte is the first.

Indices are checked only under `NUMBA_BOUNDSCHECK=1`, and never count from the end.
"""

import sys
from typing import Any

import numba
import numba.core.cgutils
import numba.extending
from llvmlite import ir

_numba: Any = numba
_types = _numba.types
_WORD = ir.IntType(64)


@_numba.extending.intrinsic  # type: ignore[untyped-decorator]
def load_word(typing: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, *arguments)
        return _big_endian(builder, builder.load(address, align=1))

    return _types.uint64(array, _types.int64), emit


@_numba.extending.intrinsic  # type: ignore[untyped-decorator]
def store_word(typing: Any, array: Any, at: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, *arguments[:2])
        builder.store(_big_endian(builder, arguments[2]), address, align=1)

    return _types.void(array, _types.int64, _types.uint64), emit


@_numba.extending.intrinsic  # type: ignore[untyped-decorator]
def leading_zeros(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.IntType(1)(0))

    return _types.int64(_types.uint64), emit


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any) -> Any:
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for index in (at, builder.add(at, _WORD(7))):
            _numba.core.cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [at]), _WORD.as_pointer())


def _big_endian(builder: Any, word: Any) -> Any:
    return builder.bswap(word) if sys.byteorder == "little" else word
