"""What `plan` learns from the files that it can get at: an existing image, and the matrix's own wheels."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from validator import versions
from validator.caching import Once
from validator.diagnosis.binaries.fit import cuda_linked
from validator.diagnosis.facts import Facts
from validator.diagnosis.problems import Problem, Weight, culprit_and_file
from validator.errors import ValidatorError
from validator.prediction.audit import records, rules
from validator.prediction.audit.subject import Subject
from validator.probe.binaries import names
from validator.results import Pin


@dataclass(frozen=True)
class Readers:
    """Each raises ValidatorError if it cannot read what it is given."""

    image: Callable[[str, str, bool], Subject]
    """Takes the image's name, the CPU architecture, and whether the registry may be asked."""
    wheel: Callable[[Path], Subject]


@dataclass(frozen=True)
class Reading:
    subject: Subject
    on_any_host: Sequence[Problem]

    @classmethod
    def of(cls, subject: Subject, ignore: Sequence[str]) -> "Reading":
        return cls(replace(subject, stakes=replace(subject.stakes, ignore=ignore)), rules.anywhere(subject))

    def among(self, cudas: Sequence[str], lock: Sequence[Pin]) -> "Reading":
        """For a wheel in a cell whose torch and image are of these CUDAs, and whose lock may bring another."""
        majors = {versions.trim(cuda, 1) for cuda in cudas} | {*filter(None, map(_cuda_of, lock))}
        return replace(self, on_any_host=[*self.on_any_host, *_without_its_cuda(self.subject, majors)])


class Files:
    """Reads each image and wheel once, however many cells have it."""

    def __init__(self, readers: Readers | None, arch: str, ignore: Sequence[str]) -> None:
        self._readers, self._arch, self._ignore = readers, arch, ignore
        self._once = Once()

    def image(self, name: str, in_registry: bool) -> Reading | str:
        """Or the reason why it could not be read."""
        return self._read(name, lambda readers: readers.image(name, self._arch, in_registry))

    def packages(
        self, wheels: Sequence[Path], lock: Sequence[Pin], cudas: Sequence[str]
    ) -> tuple[list[Reading], list[str]]:
        """Returns the readings of the wheels that have GPU code, and the reason for each that could not be read."""
        results = [self._wheel(path) for path in dict.fromkeys(wheels)]
        readings = [r for r in results if isinstance(r, Reading) and rules.has_gpu_code(r.subject)]
        failures = [f"a wheel could not be audited: {reason}" for reason in results if isinstance(reason, str)]
        return [reading.among(cudas, lock) for reading in readings] if lock else readings, failures

    def _wheel(self, path: Path) -> Reading | str:
        return self._read(path, lambda readers: readers.wheel(path))

    def _read(self, key: Hashable, read: Callable[[Readers], Subject]) -> Reading | str:
        def attempt() -> Reading | str:
            try:
                return Reading.of(read(self._readers), self._ignore) if self._readers else "nothing is read here"
            except ValidatorError as error:
                return str(error)

        return self._once(key, attempt)


def _cuda_of(pin: Pin) -> str | None:
    """From CUDA 13 on, NVIDIA's wheels have it in their version and not in their name."""
    if found := re.fullmatch(r"nvidia-.*-cu(\d\d)", pin.name):
        return found[1]
    return versions.trim(pin.version, 1) if pin.name in ("nvidia-cuda-runtime", "nvidia-cublas") else None


def _without_its_cuda(subject: Subject, majors: set[str]) -> Iterator[Problem]:
    main = [b for b in subject.inventory.binaries if b.role == "main" and not b.is_nvidias]
    lacking = [
        b for b in main if any(map(names.is_cuda_library, b.from_outside)) and cuda_linked(b) not in (*majors, None)
    ]
    if main and lacking == main:
        binary = main[-1]
        library = next(filter(names.is_cuda_library, binary.from_outside))
        summary = (
            f"{culprit_and_file(binary, subject.inventory)} needs {library} of CUDA {cuda_linked(binary)}, "
            f"and this cell has only CUDA {' and '.join(sorted(majors))}"
        )
        fix = f"use a build of {binary.owner} for CUDA {max(majors)}"
        yield Problem("cuda-library-not-found", Weight.BREAKS, summary, fix, binary, binary.owner, library)


def problems(readings: Sequence[Reading], place: Facts) -> list[Problem]:
    """Returns what the files add to the built-in facts."""
    return [found for reading in readings for found in records.problems(reading.subject, reading.on_any_host, place)]
