"""What a built cell is made of: its stack of CUDA, torch, cuDNN and Python, and the locks of its wheels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from validator.catalog import images
from validator.judging.problems import Problem
from validator.libraries import nvidia
from validator.model import Pin, Resolved
from validator.resolving import user_locks, user_packages
from validator.resolving.locks import Platform
from validator.resolving.torch_builds import TorchBuild
from validator.util import versions

PYTHONS = tuple(f"3.{minor}" for minor in range(8, 20))
"""Those that a cell may have. The probe needs 3.8."""


@dataclass(frozen=True)
class SystemNeeds:
    """What a cell's image needs besides Python."""

    compiler: bool = False
    packages: tuple[str, ...] = ()

    def arguments(self) -> dict[str, str]:
        """Returns these needs as the variables that `images/add-python.sh` takes."""
        return {"COMPILER": "1" if self.compiler else "", "SYSTEM_PACKAGES": " ".join(self.packages)}


@dataclass(frozen=True)
class Stack:
    """A cell whose cuDNN and torch, if it has one, are known to exist."""

    cuda: str
    torch: TorchBuild | None
    cudnn: str
    """`bundled`, `image` or an exact version."""
    python: str | None
    """Set only if the cell asks for one."""
    os: str
    flavor: str
    pythons: tuple[str, ...] = PYTHONS
    """Those for which its torch, and the packages that are axes, can be installed."""
    system: SystemNeeds = field(default_factory=SystemNeeds)
    base_image: str | None = None
    """Exactly this base, in place of the site's template."""
    doubts: tuple[Problem, ...] = field(default=(), compare=False)
    """What the built-in facts could not confirm, where no index was asked."""

    def matching_wheels(self, patterns: Sequence[str]) -> list[list[Path]]:
        """Returns the files behind each of the user's wheel patterns.

        Raises CellProblem for one that matches nothing.
        """
        forms = user_packages.placeholders(self.torch.version.public if self.torch else None, self.cuda)
        return [user_packages.matching_wheels(pattern, forms) for pattern in patterns]

    def local_wheels(self, patterns: Sequence[str], platform: Platform) -> list[Path]:
        """Returns the files behind the user's wheel patterns that fit the platform."""
        matches = self.matching_wheels(patterns)
        return [wheel for paths in matches for wheel in user_packages.choose_wheels(paths, platform)]

    def fits(self, python: str) -> bool:
        return versions.trim(python, 2) in self.pythons and (not self.python or versions.matches(self.python, python))

    @property
    def best_python(self) -> str:
        """Returns the Python to use where the system's own does not fit.

        That is the cell's, or else the fitting one nearest to 3.12, which has the most wheels.
        """
        return self.python or min(self.pythons, key=lambda python: abs(versions.parts(python)[1] - 12))

    @property
    def expected_python(self) -> str:
        """Returns the Python that the cell will have on NVIDIA's image."""
        system = images.SYSTEMS.get(self.os)
        return system.python if system and self.fits(system.python) else self.best_python


@dataclass(frozen=True)
class Locks:
    """The locks of a cell's two environments: that of torch and the packages, and that of the kernel checks."""

    main: list[Pin]
    kernel: list[Pin]
    """Kept apart: beside torch, cuda-python would take torch's NVRTC and lend it to cuDNN.

    Where there is no image, it also has the wheels that stand in for the image's toolkit.
    """
    cudnn_pinned: str | None = None
    """The cuDNN that torch or the packages ask for."""
    notes: tuple[str, ...] = ()
    """Which of the user's pins and indexes gave way, and what was added."""
    added: tuple[Pin, ...] = ()
    """Those of the main environment that only the user's packages need."""

    @property
    def pins(self) -> list[Pin]:
        return [*self.main, *self.kernel]


def cudnn_pin(pins: Sequence[Pin]) -> Pin | None:
    return next((pin for pin in pins if pin.name.startswith(user_locks.CUDNN)), None)


def library_folders(pins: Sequence[Pin]) -> list[str]:
    """Returns the folders, from site-packages on, that hold the libraries of NVIDIA's wheels among the pins."""
    folders = []
    for pin in pins:
        part = nvidia.wheel_part(pin.name)
        if part and pin.name != f"nvidia-{part}":
            folders.append(part.replace("-", "_"))
        elif part and part.startswith("cuda-"):  # The wheels without a suffix share a folder, named after their CUDA.
            folders.append(f"cu{versions.trim(pin.version, 1)}")
    return [f"nvidia/{folder}/lib" for folder in dict.fromkeys(folders)]


def added_cudnn_folders(resolved: Resolved) -> list[str]:
    """Returns the folder of a cuDNN that no package requires. Like a system's, it is on the loader's path."""
    cudnn = cudnn_pin(resolved.lock)
    return library_folders([cudnn]) if cudnn and not (resolved.torch or resolved.cudnn_pinned) else []
