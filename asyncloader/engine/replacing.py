"""Choosing the samples that take the slots of failed ones."""

from asyncloader.engine.batch import MISSING, PendingBatch
from asyncloader.engine.messages import FAILURES_IN_A_ROW
from asyncloader.runtime.seeds import derive_seed


def choose_replacements(assembly: PendingBatch, failed: list[int]) -> str | None:
    """Give each failed slot a spare index, or return the reason for giving up.

    A round starts only when the whole batch has settled, so timing has no say in the outcome.
    """
    assembly.round += 1
    in_a_row = len(assembly.failures) if len(failed) == len(assembly.samples) else assembly.round
    if in_a_row >= FAILURES_IN_A_ROW:
        return f"{in_a_row} samples in a row failed, counting replacements"
    known_bad = [failure.index for _, failure in assembly.failures]
    spares = [index for index in assembly.ticket.spares if index not in known_bad]
    if not spares:
        return "no good sample was found to replace it"
    first = derive_seed(assembly.seed, assembly.positions[0], assembly.round)
    for turn, slot in enumerate(failed, first):
        assembly.replacements[slot] = spares[turn % len(spares)]
        assembly.generators.pop(slot, None)
        assembly.samples[slot] = MISSING
    assembly.errors = {}
    return None
