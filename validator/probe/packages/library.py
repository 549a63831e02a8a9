"""What an entry in the table of known libraries is made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Callable, Mapping, Optional, Sequence, Tuple

if TYPE_CHECKING:
    from .trial import Trial

Version = Tuple[int, ...]
Step = Callable[["Trial"], None]
ReleaseForTorch = Callable[[Version], Optional[str]]


@dataclass(frozen=True)
class Library:
    """All that is known about one library. docs/packages.md describes the fields for those who add their own."""

    name: str
    distributions: Sequence[str]
    """Globs for the distributions that get a check."""
    module: str
    parts: Sequence[str] = ()
    """Globs for other distributions whose binaries belong to that check."""
    cpu_builds: bool = False
    """A build without device code is meant for the CPU, and is not checked."""

    opens: Callable[[Version], Sequence[str]] = lambda version: ()
    """The libraries that a release opens by name. No list of needed libraries shows them."""
    optional: Sequence[str] = ()
    """Globs for the names of binaries that the library works without."""
    load: Step | None = None
    """Runs after the import, and needs no GPU. It raises if the library's own loader is not content."""
    run: Step | None = None
    """One small operation on the GPU, with a checked result."""
    operation: str = ""
    """What `run` does, for reports."""
    tried_on_gpu: bool = False
    """`run` has been seen to pass on a real GPU. If not, an error that is not recognised may be ours."""

    for_cuda: Mapping[int, str] = field(default_factory=dict)
    """The requirements, separated by spaces, that install a build for each major version of CUDA."""
    for_torch: ReleaseForTorch | None = None
    """The requirement that installs the build for a release of torch."""
    cuda_libraries: Sequence[str] = ()
    """NVIDIA's libraries that it uses, named as in their wheels, for when they have to be added."""
    advice: Mapping[str, str] = field(default_factory=dict)
    """Fixes for faults of this library alone, by a regular expression that the error's text must contain."""
