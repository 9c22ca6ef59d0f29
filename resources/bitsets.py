"""Sets of small numbers as the bits of an int: core ids on a node, and nodes in a graph."""

from collections.abc import Iterable, Iterator

EVERYTHING = -1  # has every bit, so it is neutral to `&`


def bitset(numbers: Iterable[int]) -> int:
    bits = 0
    for number in numbers:
        bits |= 1 << number
    return bits


def members(bits: int) -> Iterator[int]:
    """The numbers in the set, ascending."""
    offset = 0
    while bits:
        word = bits & 0xFFFF_FFFF_FFFF_FFFF
        if not word:
            gap = (bits ^ (bits - 1)).bit_length() - 1
            bits >>= gap
            offset += gap
            continue
        while word:  # a word at a time, because each step on a long int copies it
            lowest_bit = word & -word
            yield offset + lowest_bit.bit_length() - 1
            word ^= lowest_bit
        bits >>= 64
        offset += 64


def lowest(bits: int, count: int) -> int:
    """The subset of the `count` smallest numbers, or the whole set if it has no more."""
    first = bits & -bits
    run = (first << count) - first
    if bits & run == run:
        return run
    # Halve the search each time, so that the cost is linear in the length of the set.
    rest, width, cut = bits, bits.bit_length(), 0
    while width > 1:
        half = width // 2
        low = rest & ((1 << half) - 1)
        found = low.bit_count()
        if found >= count:
            rest, width = low, half
        else:
            rest, width, cut, count = rest >> half, width - half, cut + half, count - found
    return bits & ((2 << cut) - 1)
