"""Finding where each block of a JPEG's scan begins: F.2.2, without working out any coefficient.

A code's place is known only once the code before it is, so a single walk leaves the processor
waiting for one look-up after another. Four walks therefore take turns, each through a quarter of
the scan. All but the first start at a guess and read nonsense, but soon fall into step with the
true codes. The first then goes on until it begins a block where the second began one of the same
place in its MCU. From there the two must agree, so it takes over the second's notes, and so on.
A wrong guess can thus cost time, but never change the result.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import borrowing, subroutine
from asyncloader.kernels.jpeg_bits import GAP_BITS, Bytes, Positions, peek, signed, unsigned
from asyncloader.kernels.jpeg_huffman import (
    BLOCK,
    DC_AND_AC,
    MOST_PASSED,
    ONE_AC,
    SEVERAL_AC,
    Tables,
    look_up,
    passed_coefficients,
    skipped_bits,
    tables_of,
)
from asyncloader.kernels.jpeg_segments import Header, component_of

Walker = tuple[int, int, int]
"""Its position in the bits, its state, and the index of its next note.

A state is `128 * block + k`, for the coefficient `k` of the block at that place in an MCU.
A `k` of 64 or more is past that block's end, and stands for the start of the next.
"""

_WALKERS = 4
_STEPS = 64  # that the walkers take between two checks
_MOST_MCU_BLOCKS = 6
_STATES = 2 * BLOCK * _MOST_MCU_BLOCKS
_DAMAGED = -1
_NEXT_GUESS = 256  # bits further on


class Scan(NamedTuple):
    bits: Bytes
    intervals: Positions
    """As `unstuff` gives them."""
    tables: Tables
    states: NDArray[np.uint16]
    """For each state, the same with a `k` below 64; from `_STATES` on, the table that it uses."""
    notes: Positions
    """Where the walkers began blocks. Each has an equal share."""


@subroutine
def find_blocks(header: Header, bits: Bytes, intervals: Positions, tables: Tables) -> Positions:
    """Where each block begins. Empty unless each interval is just its blocks, of valid codes."""
    blocks = header.mcu_rows * header.mcu_columns * header.mcu_blocks
    # A walker stops once it has more notes than there are blocks, but may write two rounds more.
    room = blocks + 2 * _STEPS + 4
    notes = np.empty(_WALKERS * room, np.uint32)
    scan = Scan(bits, intervals, tables, _states(header), notes)
    walkers = np.zeros(3 * _WALKERS, np.int64)
    _walk_quarters(scan, walkers, room, blocks)
    if _join(scan, walkers, room, blocks, header.mcu_blocks) != blocks + 1:
        return notes[:0]
    for interval in range(len(intervals) - 1):
        if notes[interval * header.restart_interval * header.mcu_blocks] != intervals[interval]:
            return notes[:0]
    return notes[:blocks]


@subroutine
def _states(header: Header) -> NDArray[np.uint16]:
    states = np.zeros(2 * _STATES, np.uint16)
    for block in range(header.mcu_blocks):
        own = tables_of(header, component_of(header, block))
        before = (block - 1) % header.mcu_blocks
        for k in range(BLOCK):
            state, past_end = 2 * BLOCK * block + k, 2 * BLOCK * before + BLOCK + k
            kind = DC_AND_AC if k == 0 else SEVERAL_AC if k + MOST_PASSED < BLOCK else ONE_AC
            states[state], states[_STATES + state] = state, own + kind
            states[past_end], states[_STATES + past_end] = state - k, own + DC_AND_AC
    return states


@borrowing
def _step(scan: Scan, walker: Walker) -> Walker:
    """Skip some symbols of one block. Where no code begins, stay."""
    position, state, note = walker
    table = signed(scan.states[unsigned(_STATES + state)])
    entry = look_up(scan.tables, table, peek(scan.bits, position, 16))
    position += skipped_bits(entry)
    state = signed(scan.states[unsigned(state)]) + passed_coefficients(entry)
    # Where a block ends cannot be predicted, so there is no branch: a note is always written, and
    # kept only then.
    scan.notes[unsigned(note)] = position
    return position, state, note + (state >> 6 & 1)


@borrowing
def _step_or_restart(scan: Scan, walker: Walker) -> Walker:
    """Like `_step`, but go on from an interval's end to the next. Else staying is `_DAMAGED`."""
    position, state, note = _step(scan, walker)
    if position != walker[0]:
        return position, state, note
    restart = _next_interval(scan.intervals, position)
    if state != 0 or not 0 <= restart - GAP_BITS - position < 8:  # F.1.2.3: ones fill the last byte
        return position, _DAMAGED, note
    scan.notes[note - 1] = restart
    return restart, 0, note


@borrowing
def _next_interval(intervals: Positions, position: int) -> int:
    low, high = 0, len(intervals) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if intervals[middle] > position else (middle + 1, high)
    return signed(intervals[low])


@borrowing
def _walk_quarters(scan: Scan, walkers: NDArray[np.int64], room: int, blocks: int) -> None:
    """If the first walker meets damage, its notes no longer begin at 0."""
    end = signed(scan.intervals[-1])
    for number in range(_WALKERS):
        _put(walkers, number, _start(scan, end * number // _WALKERS, room * number))
    busy = True
    while busy:
        # In four variables they stay in registers. One that has finished walks along in vain.
        a, b, c, d = _get(walkers, 0), _get(walkers, 1), _get(walkers, 2), _get(walkers, 3)
        for _ in range(_STEPS):
            a, b, c, d = _step(scan, a), _step(scan, b), _step(scan, c), _step(scan, d)
        busy = False
        for number, moved in enumerate((a, b, c, d)):
            position, _, note = _get(walkers, number)
            if position >= end * (number + 1) // _WALKERS or note - room * number > blocks + 1:
                continue
            busy = True
            position, state, note = _step_or_restart(scan, moved)
            if state == _DAMAGED:  # or out of step: forget it all, and leave this part to `_join`
                guess = min(position + _NEXT_GUESS, _next_interval(scan.intervals, position))
                position, state, note = _start(scan, guess, room * number)
            _put(walkers, number, (position, state, note))


@borrowing
def _join(scan: Scan, walkers: NDArray[np.int64], room: int, blocks: int, mcu_blocks: int) -> int:
    """Bring the first walker to the end. The number of its notes, or 0 if the scan is damaged."""
    notes = scan.notes
    position, state, note = _get(walkers, 0)
    other, others_note = 1, room
    while position < scan.intervals[-1]:
        if state == _DAMAGED or note > blocks + 1:
            return 0
        if other < _WALKERS:
            others_position, others_state, others_end = _get(walkers, other)
            if others_note == others_end:
                other += 1
                others_note = room * other
                continue
            if notes[others_note] < notes[note - 1]:
                others_note += 1
                continue
            blocks_apart = (note - 1) - (others_note - room * other)
            if notes[others_note] == notes[note - 1] and blocks_apart % mcu_blocks == 0:
                count = others_end - others_note - 1
                if note + count > blocks + 1:
                    return 0
                for index in range(count):
                    notes[unsigned(note + index)] = notes[unsigned(others_note + 1 + index)]
                position, state, note = others_position, others_state, note + count
                others_note = others_end
                continue
        position, state, note = _step_or_restart(scan, (position, state, note))
    return note


@borrowing
def _start(scan: Scan, position: int, note: int) -> Walker:
    scan.notes[note] = position
    return position, 0, note + 1


@borrowing
def _get(walkers: NDArray[np.int64], number: int) -> Walker:
    return walkers[3 * number], walkers[3 * number + 1], walkers[3 * number + 2]


@borrowing
def _put(walkers: NDArray[np.int64], number: int, walker: Walker) -> None:
    walkers[3 * number], walkers[3 * number + 1], walkers[3 * number + 2] = walker
