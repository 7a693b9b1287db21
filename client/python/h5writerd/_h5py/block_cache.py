"""The blocks of a file that were read lately, kept equal to what has been written since.

Over a file object libhdf5 has no buffer of its own, so it reads a column one element at a time.
Without this cache each would cost a request and a read of the disk.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable

BLOCK = 16 << 10
_CAPACITY = 1024  # blocks
_READ_AHEAD_LIMIT = 32  # blocks


class BlockCache:
    def __init__(self) -> None:
        self.blocks: OrderedDict[int, memoryview] = OrderedDict()
        self._next_miss = -1  # where a sequential reader will miss next
        self._read_ahead = 1

    def read(self, offset: int, into: memoryview, fetch: Callable[[int, memoryview], None]) -> None:
        """Fills `into`. For what is missing it calls `fetch`, with arguments like its own."""
        done, size = 0, len(into)
        while done < size:
            number, start = divmod(offset + done, BLOCK)
            if number not in self.blocks:
                self._load(number, (offset + size - 1) // BLOCK + 1 - number, fetch)
            part = self.blocks[number][start : start + size - done]
            into[done : done + len(part)] = part
            done += len(part)

    def _load(self, first: int, count: int, fetch: Callable[[int, memoryview], None]) -> None:
        sequential = first == self._next_miss
        self._read_ahead = min(2 * self._read_ahead, _READ_AHEAD_LIMIT) if sequential else 1
        count = max(count, self._read_ahead)
        loaded = memoryview(bytearray(count * BLOCK))
        fetch(first * BLOCK, loaded)
        while len(self.blocks) + count > _CAPACITY:
            self.blocks.popitem(last=False)
        for each in range(count):
            block = loaded[each * BLOCK : (each + 1) * BLOCK]
            self.blocks[first + each] = memoryview(bytearray(block))
        self._next_miss = first + count

    def write(self, offset: int, data: memoryview) -> None:
        end = offset + len(data)
        for number in range(offset // BLOCK, (end - 1) // BLOCK + 1):
            if number in self.blocks:
                base = number * BLOCK
                start, stop = max(offset, base), min(end, base + BLOCK)
                self.blocks[number][start - base : stop - base] = data[
                    start - offset : stop - offset
                ]

    def drop(self, start: int, stop: int) -> None:
        """Forgets the blocks that hold any of those bytes."""
        numbers = range(start // BLOCK, (stop - 1) // BLOCK + 1)
        if len(numbers) > len(self.blocks):
            dropped = [number for number in self.blocks if number in numbers]
        else:
            dropped = [number for number in numbers if number in self.blocks]
        for number in dropped:
            del self.blocks[number]
