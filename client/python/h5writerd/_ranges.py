"""A sequence of chunk numbers that is kept as ranges."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload


class Chunks(Sequence[int]):
    """Ascending chunk numbers. It equals any sequence of the same numbers."""

    def __init__(self, ranges: Iterable[Sequence[int]]) -> None:
        """Each range is a first and a last chunk, as the daemon sends them."""
        self.ranges = [range(first, last + 1) for first, last in ranges]
        self._firsts = [each.start for each in self.ranges]
        # How many chunks come before each range, and lastly how many there are in all.
        self._before = [0, *itertools.accumulate(map(len, self.ranges))]

    def __len__(self) -> int:
        return self._before[-1]

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self.ranges)

    def __contains__(self, value: Any) -> bool:
        try:
            chunk = operator.index(value)
        except TypeError:
            return False
        at = bisect.bisect_right(self._firsts, chunk)
        return at > 0 and chunk in self.ranges[at - 1]

    @overload
    def __getitem__(self, key: int) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> list[int]: ...
    def __getitem__(self, key: int | slice) -> int | list[int]:
        places = range(len(self))[key]
        if isinstance(places, range):
            return [self[place] for place in places]
        at = bisect.bisect_right(self._before, places) - 1
        return self.ranges[at][places - self._before[at]]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Chunks):
            return self.ranges == other.ranges
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        shown = [str(r[0]) if len(r) == 1 else f"{r[0]}-{r[-1]}" for r in self.ranges[:20]]
        if len(self.ranges) > len(shown):
            shown.append("...")
        return f"<chunks {', '.join(shown) or 'none'}>"


def runs(numbers: Iterable[int]) -> list[range]:
    """Joins consecutive numbers into ranges: 1, 2, 5 gives range(1, 3) and range(5, 6)."""
    found: list[range] = []
    for number in numbers:
        if found and found[-1].stop == number:
            found[-1] = range(found[-1].start, number + 1)
        else:
            found.append(range(number, number + 1))
    return found
