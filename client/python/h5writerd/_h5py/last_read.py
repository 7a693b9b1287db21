"""A copy of the last large read, so that writing it back sends only what has changed.

In its default format libhdf5 reads and rewrites all the names of a group to add one, and it does
the same with a chunk. The daemon would write those bytes twice, since they overwrite old ones.
"""

from __future__ import annotations

_LIMIT = 16 << 20
_STEP = 16 << 10


class LastRead:
    def __init__(self) -> None:
        self._offset = 0
        self._bytes = bytearray()

    def keep(self, offset: int, data: memoryview) -> None:
        if len(data) <= _LIMIT:
            self._offset = offset
            self._bytes[:] = data

    def drop(self, start: int, stop: int) -> None:
        """For any other change of those bytes of the file."""
        if start < self._offset + len(self._bytes) and self._offset < stop:
            self._bytes.clear()

    def changes(self, offset: int, data: memoryview) -> list[tuple[int, memoryview]]:
        """The parts of a write that must be sent, with their offsets. It notes the write."""
        kept = self._bytes
        if offset == self._offset and len(data) == len(kept):
            starts = range(0, len(data), _STEP)
            changed = [at for at in starts if not kept.startswith(data[at : at + _STEP], at)]
            if 2 * len(changed) < len(starts):
                for at in changed:
                    kept[at : at + _STEP] = data[at : at + _STEP]
                return [(offset + at, data[at : at + _STEP]) for at in changed]
        self.drop(offset, offset + len(data))
        return [(offset, data)]
