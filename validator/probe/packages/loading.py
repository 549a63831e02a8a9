"""Really loads a package's binaries, and reads the loader's complaints."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import importlib.machinery
import json
import os
import re
import signal
import sys
import warnings
from functools import partial
from typing import Any, Callable, Collection, Sequence

from ...binaries import names, reading
from ...binaries.model import Binary
from .. import toolkit
from ..context import Failure

_MISSING = re.compile(r"([\w.+-]+\.so[\w.]*): cannot open shared object file|Failure finding \"([\w.+-]+\.so[\w.]*)\"")
_SYMBOL = re.compile(r"undefined symbol: ([\w.$@]+)")
_INITIALISER_SECONDS = 20


class LoadFailure(Failure):
    def __init__(self, message: str, file: str | None = None) -> None:
        super().__init__(message)
        self.file = file


def missing_library(text: str) -> str | None:
    found = _MISSING.search(text)
    return found[1] or found[2] if found else None


def missing_symbol(text: str) -> str | None:
    found = _SYMBOL.search(text)
    return found[1] if found else None


def folder_of(library: str) -> str | None:
    """Returns the folder in which one of NVIDIA's wheels or a toolkit has this library, if there is one.

    The loader may or may not look there.
    """
    patterns = [os.path.join(glob.escape(root), "nvidia", "*", "lib") for root in sys.path]
    for pattern in [*patterns, "/usr/local/cuda*/lib64"]:
        for path in sorted(glob.glob(os.path.join(pattern, glob.escape(library)))):
            return os.path.dirname(path)
    return None


def open_by_name(library: str, callers: Sequence[Binary] = ()) -> None:
    """Opens a library as one of `callers` would: by its bare name, or in the folders of their RUNPATH."""
    try:
        ctypes.CDLL(library)
    except OSError as error:
        folders = (folder for caller in callers for folder in _search_path(caller.path))
        path = next(filter(os.path.exists, (os.path.join(folder, library) for folder in folders)), None)
        if not path:
            raise LoadFailure(str(error)) from None
        ctypes.CDLL(path)


def _search_path(path: str) -> list[str]:
    """Reads a binary's RUNPATH or RPATH from its file. An inventory leaves it out, since it can be very long."""
    with open(path, "rb") as file:
        binary = reading.read_file(file, os.path.getsize(path), path, symbols=False)
    folders = dict.fromkeys(binary.search_path if binary else ())
    return [folder.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", os.path.dirname(path)) for folder in folders]


def open_needed(binary: Binary) -> None:
    """Opens the CUDA libraries that a binary links. It stands in for loading a binary that links an absent driver."""
    for library in filter(names.is_cuda_library, binary.needed):
        try:
            open_by_name(library, [binary])
        except LoadFailure as failure:
            raise LoadFailure(str(failure), binary.path) from None


def watch_attempts() -> set[str]:
    """Returns a set that gains the name of every file that this process tries to load from now on."""
    tried: set[str] = set()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        path = arguments[0] if event == "ctypes.dlopen" else arguments[1] if event == "import" else None
        if isinstance(path, (str, os.PathLike)):
            tried.add(os.path.basename(path))

    sys.addaudithook(hook)
    return tried


def load_binaries(binaries: Sequence[Binary], tried: Collection[str], gpu: bool, libraries: set[str]) -> bool:
    """Loads the binaries that the import left unloaded, and tells whether any is loaded.

    Raises LoadFailure for a broken one. A binary that the package tried to load is held to what the process has now,
    because the package may have hidden the error. Any other gets the benefit of the doubt, since the package may
    prepare for it when it is first used. `libraries` gains the GPU libraries that the binaries load.
    """
    mapped, loaded, absent_extras = toolkit.mapped_files(), False, []
    for binary in binaries:
        attempted = binary.name in tried
        if not (attempted or _is_for_this_python(binary)):
            continue
        error, found = (None, []) if os.path.realpath(binary.path) in mapped else _load_apart(binary, attempted, gpu)
        libraries.update(found if binary.role == "main" else ())
        missing = missing_library(error or "")
        if error is None:
            loaded = True
        elif missing and not _is_essential(missing):
            absent_extras += [LoadFailure(error, binary.path)] if attempted else []
        elif attempted or (binary.role == "main" and (missing or _is_a_build_mismatch(error))):
            raise LoadFailure(error, binary.path)
    if absent_extras and not loaded:
        raise absent_extras[0]
    return loaded


def _is_essential(library: str) -> bool:
    """Tells whether the library is a part of CUDA, torch or the driver that a package cannot do without.

    Packages have separate binaries for FFmpeg, MPI or TensorRT, and work without them.
    """
    gpu_stack = names.is_cuda_library(library) or names.is_torch_library(library) or names.is_driver_library(library)
    return gpu_stack and not names.is_add_on_library(library) and not re.match(r"libnv(idia-encode|cuvid)", library)


def is_torch_symbol(symbol: str) -> bool:
    return bool(re.match(reading.TORCH_SYMBOL, symbol))


def _is_a_build_mismatch(error: str) -> bool:
    """Tells whether the loader's error is about a symbol of torch or CUDA, or about a symbol version.

    Other undefined symbols may come from a sibling that the package loads first.
    """
    symbol = missing_symbol(error) or ""
    return is_torch_symbol(symbol) or bool(re.match(r"cu[A-Z]|cuda[A-Z]", symbol)) or "' not found" in error


def _is_for_this_python(binary: Binary) -> bool:
    """Tells whether the binary is a library that this Python can load.

    Some wheels hold an extension for each version of Python.
    """
    tagged = re.search(r"\.cpython-\w+-[\w-]+\.so$", binary.name)
    library = bool(binary.machine) and not binary.program
    return library and (not tagged or tagged[0] in importlib.machinery.EXTENSION_SUFFIXES)


def _in_a_fork(function: Callable[[], Any]) -> Any:
    """Returns what the function returns in a fork of this process, or None if the fork dies.

    A library's own code may abort a process, as when two variants of one extension meet.
    """
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python and JAX warn of a fork in a process that has threads.
        pid = os.fork()
    if not pid:
        try:
            signal.alarm(_INITIALISER_SECONDS)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            os.write(writing, json.dumps(function()).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(pid, 0)
    os.set_blocking(reading, False)  # Something that the library started may hold the pipe open.
    with open(reading, "rb") as pipe:
        return json.loads(pipe.read() or "null")


def _load_apart(binary: Binary, attempted: bool, gpu: bool) -> tuple[str | None, list[str]]:
    """Loads the binary in a fork. Returns the loader's error, if any, and the GPU libraries that it found unaided.

    A fork that dies has passed the linker and run the library's own code, which may expect its package to call it.
    """

    def load() -> tuple[str | None, list[str]]:
        try:
            _load(binary, attempted, gpu)
        except (OSError, Failure) as error:
            return str(error)[:4000], []
        was_helped = not attempted and any(names.is_cuda_library(os.path.basename(path)) for path in binary.off_path)
        return None, [] if was_helped else toolkit.mapped_libraries()

    error, libraries = _in_a_fork(load) or (None, [])
    return error, libraries


def cudnn_version(libraries: Collection[str]) -> str | None:
    """Returns the release that the cuDNN among these mapped libraries reports, if there is one.

    A front that a wheel bundles under another name is passed over, since the parts that it opens do the work.
    """

    def ask(path: str) -> int:
        return int(ctypes.CDLL(path).cudnnGetVersion())

    paths = (path for path in sorted(libraries) if re.search(r"/libcudnn(_graph|_ops_infer)?\.so[^/]*$", path))
    number = next(filter(None, (_in_a_fork(partial(ask, path)) for path in paths)), None)
    if not number:
        return None
    major, rest = divmod(number, 10000 if number >= 10000 else 1000)  # 8907 is 8.9.7, and 91900 is 9.19.0.
    return f"{major}.{rest // 100}.{rest % 100}"


def _load(binary: Binary, attempted: bool, gpu: bool) -> None:
    for path in () if attempted else binary.off_path:
        with contextlib.suppress(OSError):
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    try:
        ctypes.CDLL(binary.path, os.RTLD_NOW)
    except OSError as error:
        if gpu or not names.is_driver_library(missing_library(str(error)) or ""):
            raise
        open_needed(binary)
