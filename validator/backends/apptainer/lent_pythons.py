"""A copy of one of this machine's Pythons that brings nothing else into an image.

A conda environment has far more than a Python, and its interpreter prefers the libraries beside it. Its cuDNN or its
libstdc++ would then be tested in place of the image's.
"""

import os
import shutil
from pathlib import Path

from validator import versions
from validator.backends.apptainer import sandboxes
from validator.backends.host_pythons import HostPython
from validator.caching import fingerprint
from validator.probe.binaries import names
from validator.probe.binaries.trees import Folder
from validator.tasks import Task

LENT = "/opt/validator-python"
"""Where a container sees it. The probe's launcher looks in /opt/*/bin."""


def _name(python: HostPython) -> str:
    return f"python{versions.trim(python.version, 2)}"


def can_be_lent(python: HostPython) -> bool:
    """The system's own is spread over /usr and /etc."""
    return python.prefix != Path("/usr") and (python.prefix / "lib" / _name(python) / "os.py").exists()


def lend(python: HostPython, task: Task) -> Path:
    def copy(draft: Path) -> None:
        task.stage(f"copying Python {python.version}")
        name, ignored = _name(python), shutil.ignore_patterns("site-packages", "test", "*.a")
        for part in (f"lib/{name}", f"include/{name}"):
            if (python.prefix / part).is_dir():
                shutil.copytree(python.prefix / part, draft / part, ignore=ignored, ignore_dangling_symlinks=True)
        (draft / "bin").mkdir()
        interpreter = Path(shutil.copy2(python.path, draft / "bin"))
        for alias in {"python", "python3", name} - {interpreter.name}:
            (draft / "bin" / alias).symlink_to(interpreter.name)
        _copy_libraries(
            [interpreter, *draft.glob(f"lib/{name}/lib-dynload/*.so")], python.prefix / "lib", draft / "lib"
        )

    return sandboxes.cached(f"python-{fingerprint(python, os.stat(python.path).st_mtime)}", copy, task)


def _copy_libraries(binaries: list[Path], source: Path, target: Path) -> None:
    """Those that the binaries need, and those that they need in turn."""
    tree = Folder()
    while binaries:
        binary = tree.binary(str(binaries.pop()))
        for needed in map(os.path.basename, binary.needed if binary else ()):
            if (source / needed).exists() and not (target / needed).exists() and not names.is_on_every_system(needed):
                binaries.append(Path(shutil.copy2(source / needed, target / needed)))
