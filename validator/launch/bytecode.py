"""Adds bytecode to the probe's archive. Otherwise each of the probe's processes compiles its modules again."""

import io
import marshal
import zipfile
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType

from validator import probe

_HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
"""The flag 1 says that the file need not be checked against its source."""


def with_bytecode(archive: bytes) -> bytes:
    """Another version of Python ignores the bytecode, and uses the source beside it."""
    buffer = io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as files:
        for member in files.namelist():
            if member.endswith(".py") and "/" in member:
                files.writestr(f"{member}c", _compiled(member))
    return buffer.getvalue()


@cache
def _compiled(member: str) -> bytes:
    path = Path(probe.__file__).parent / member.partition("/")[2]
    code = SourceFileLoader("probe", str(path)).get_code("probe")  # It comes from this Python's own cache.
    assert code
    return _HEADER + marshal.dumps(_named(code, member))


def _named(code: CodeType, member: str) -> CodeType:
    """A traceback in a cell should not show the controller's paths."""
    constants = tuple(_named(value, member) if isinstance(value, CodeType) else value for value in code.co_consts)
    return code.replace(co_filename=member, co_consts=constants)
