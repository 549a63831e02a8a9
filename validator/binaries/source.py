"""Bounded reads from a file whose contents cannot be trusted."""

from __future__ import annotations

import struct
from typing import IO, Any

LARGEST_TABLE = 128 << 20
"""The largest symbol or string table that is read. torch's are under 10 MB."""


class Damaged(Exception):
    """An error for a damaged file. Its message is a phrase that follows the file's name."""


class Source:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file = file
        self.size = size

    def require(self, offset: int, length: int, what: str) -> None:
        if offset < 0 or length < 0 or offset + length > self.size:
            raise Damaged(f"ends before its {what} does")

    def read(self, offset: int, length: int, what: str) -> bytes:
        self.require(offset, length, what)
        if length > LARGEST_TABLE:
            raise Damaged(f"has a {what} of more than {LARGEST_TABLE >> 20} MB")
        self._file.seek(offset)
        data = self._file.read(length)
        if len(data) < length:
            raise Damaged(f"ends before its {what} does")
        return data

    def read_some(self, offset: int, length: int) -> bytes:
        """Returns as many of these bytes as the file has."""
        self._file.seek(min(offset, self.size))
        return self._file.read(length)

    def unpack(self, layout: struct.Struct, offset: int, what: str) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size, what))
