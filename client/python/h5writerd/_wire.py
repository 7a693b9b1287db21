"""Frames, as docs/protocol.md defines them."""

from __future__ import annotations

import json
import struct
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from h5writerd._errors import Mismatch

VERSION = 1
MIB = 1 << 20
READ_LIMIT = 4 * MIB
INTEGER_LIMIT = (1 << 63) - 1  # of the daemon's JSON

MESSAGE, PIECE, COMMIT, ACK = 1, 2, 3, 4
ROWS, TILE, ENCODED_TILE = 0, 1, 2
REPLACE, APPEND = 1, 2

MAGIC = b"H5WD"
HEADER = struct.Struct("<4sIQQIIQ")
PART = struct.Struct("<IQ")
_UNCHECKED = struct.Struct("<4sI")
_CHECKED = struct.Struct("<QQIIQ")
_PIECE = struct.Struct(_CHECKED.format + "IIQ")
_COMMIT = struct.Struct(_CHECKED.format + "QQQII")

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
    return _seal(
        _PIECE.pack(upload, payload_hash, 16, len(payload), PIECE, dataset, kind, plain_hash)
    )


def commit_frame(
    serial: int, upload: int, floor: int, chunk: int, flags: int, parts: bytes
) -> bytes:
    size = len(parts)
    fixed = _COMMIT.pack(
        serial, 0, 32 + size, 0, COMMIT, upload, floor, chunk, flags, size // PART.size
    )
    return _seal(fixed + parts)
