"""Frames, as docs/protocol.md defines them."""

from __future__ import annotations

import json
import struct
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from h5writerd._errors import Mismatch

VERSION = 1
MIB = 1 << 20
READ_LIMIT = 4 * MIB  # the most that one `read` request may ask for
WRITE_LIMIT = 4 * MIB  # the largest payload of a write frame
ENTRY_LIMIT = 512  # the most entries in a write frame
INTEGER_LIMIT = (1 << 63) - 1  # the largest integer that the daemon's JSON parser takes

MESSAGE, PIECE, COMMIT, ACK, WRITE = 1, 2, 3, 4, 5  # the kinds of frame
ROWS, TILE, ENCODED_TILE = 0, 1, 2  # the kinds of piece
REPLACE, APPEND = 1, 2  # the flags of a commit

MAGIC = b"H5WD"
HEADER = struct.Struct("<4sIQQIIQ")
PART = struct.Struct("<IQ")  # a dataset's id, and its number of rows in a commit
ENTRY = struct.Struct("<QI")  # an offset and a size in a write frame; size 0 sets the length
# A header has two halves: the magic and the checksum, then the fields that the checksum covers.
_UNCHECKED = struct.Struct("<4sI")
_CHECKED = struct.Struct("<QQIIQ")
_PIECE = struct.Struct(_CHECKED.format + "IIQ")
_COMMIT = struct.Struct(_CHECKED.format + "QQQII")
_PIECE_BODY_SIZE = _PIECE.size - _CHECKED.size
_COMMIT_BODY_SIZE = _COMMIT.size - _CHECKED.size  # without its parts

Json = dict[str, Any]
Bytes = bytes | bytearray | memoryview
digest = xxh3_64_intdigest


class Piece(NamedTuple):
    dataset: int
    kind: int
    plain_hash: int
    payload_hash: int
    payload: Bytes


def checksum(checked: Bytes) -> int:
    return digest(checked) & 0xFFFFFFFF


def _seal(checked: bytes) -> bytes:
    """Puts the magic and the checksum in front of the rest of a frame."""
    return _UNCHECKED.pack(MAGIC, digest(checked) & 0xFFFFFFFF) + checked


def encode(message: Json) -> bytes:
    try:
        return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError as error:
        raise Mismatch(f"a name is not valid Unicode: {error}") from None


def message_frame(serial: int, body: bytes) -> bytes:
    return _seal(_CHECKED.pack(serial, 0, len(body), 0, MESSAGE) + body)


def piece_header(upload: int, piece: Piece) -> bytes:
    dataset, kind, plain_hash, payload_hash, payload = piece
    size = len(payload)
    return _seal(
        _PIECE.pack(upload, payload_hash, _PIECE_BODY_SIZE, size, PIECE, dataset, kind, plain_hash)
    )


def write_header(serial: int, entries: Bytes, payload: Bytes) -> bytes:
    fixed = _CHECKED.pack(serial, digest(payload), len(entries), len(payload), WRITE)
    return _seal(fixed + entries)


def commit_frame(
    serial: int, upload: int, floor: int, chunk: int, flags: int, parts: bytes
) -> bytes:
    body_size, count = _COMMIT_BODY_SIZE + len(parts), len(parts) // PART.size
    fixed = _COMMIT.pack(serial, 0, body_size, 0, COMMIT, upload, floor, chunk, flags, count)
    return _seal(fixed + parts)
