"""Flags that several commands share."""

from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Format(str, Enum):
    table = "table"
    json = "json"


class ReportFormat(str, Enum):
    table = "table"
    json = "json"
    markdown = "markdown"
    csv = "csv"
    junit = "junit"
    html = "html"


class ListFormat(str, Enum):
    table = "table"
    json = "json"
    github = "github"


class BackendName(str, Enum):
    auto = "auto"
    docker = "docker"
    local = "local"
    apptainer = "apptainer"
    kubernetes = "kubernetes"


class Suite(str, Enum):
    quick = "quick"
    standard = "standard"
    full = "full"


class Route(str, Enum):
    cdi = "cdi"
    hook = "hook"
    runtime = "runtime"


Commands = dict[str, Callable[..., None]]

DEFAULT_OUT = Path("validator-out")

MatrixFile = Annotated[Path | None, Argument(metavar="[MATRIX]", help="The matrix file.  [default: matrix.yaml]")]
Cuda = Annotated[list[str] | None, Option(metavar="X.Y", help="CUDA versions. For several, use commas.")]
Cudnn = Annotated[list[str] | None, Option(metavar="VERSION", help="cuDNN: a version, bundled, latest or image.")]
Torch = Annotated[list[str] | None, Option(metavar="VERSION", help="torch: a version, a build, latest or nightly.")]
Python = Annotated[list[str] | None, Option(metavar="X.Y", help="Python versions.")]
Image = Annotated[list[str] | None, Option(metavar="REF", help="An existing image, tested as it is.")]
Dockerfile = Annotated[Path | None, Option(metavar="PATH", help="Build the cells from your own Dockerfile.")]
Target = Annotated[str | None, Option(metavar="STAGE", help="The Dockerfile's stage.  [default: the last]")]
BuildArgs = Annotated[
    list[str] | None,
    Option("--build-arg", metavar="NAME=VALUE", help="A build argument. VALUE may hold {cuda} or {torch}."),
]
Secrets = Annotated[
    list[str] | None, Option("--secret", metavar="SECRET", help="A build secret: id=ID,env=NAME or id=ID,src=FILE.")
]
Job = Annotated[str | None, Option(metavar="NAME", help="Where MATRIX is a GitHub workflow, the job to read.")]
Only = Annotated[
    list[str] | None,
    Option(metavar="CELL", help="Only these cells: an id, a glob, or versions such as cuda=12.8,torch=2.8."),
]
Require = Annotated[list[str] | None, Option(metavar="FEATURE", help="Fail a cell that lacks this feature.")]
Ignore = Annotated[list[str] | None, Option(metavar="GLOB", help="Do not count the faults of this package or path.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Set a mirror, a proxy or the like, as in index_url=URL or wheelhouse=DIR."
    ),
]
SuiteName = Annotated[Suite | None, Option("--suite", help="Which checks run.  [default: standard]")]
Sweep = Annotated[int | None, Option(metavar="N", help="Also compare N random cuDNN cases with float64.")]
Seed = Annotated[int | None, Option(metavar="S", help="Picks the cases of the sweep.  [default: 0]")]
Speed = Annotated[bool | None, Option("--speed/--no-speed", help="Also time production-size workloads.")]
Timeout = Annotated[float | None, Option(min=1, metavar="SECONDS", help="The deadline for each check.  [default: 120]")]
Backend = Annotated[
    BackendName, Option(help="Where cells run. auto is docker if an engine is configured, and else local.")
]
Gpus = Annotated[
    str | None,
    Option(metavar="LIST", help="The GPUs to use: all, none, or indexes or UUIDs such as 0,2.  [default: all]"),
]
Attach = Annotated[Route | None, Option(help="How Docker attaches the GPU.  [default: the first that works]")]
Arch = Annotated[str | None, Option(metavar="CPU", help="x86_64 or aarch64.  [default: what the GPU comes with]")]
AllowNoGpu = Annotated[bool, Option("--allow-no-gpu", help="If the host has no GPU, run the checks that need none.")]
AllowIncomplete = Annotated[
    bool, Option("--allow-incomplete", help="Go on although cells, shards or target hosts have no results.")
]
Strict = Annotated[
    bool, Option("--strict", help="Also exit 1 on limited, unverified or skip, or if an expected failure passes.")
]
OutputFormat = Annotated[Format, Option("--format", help="What goes to stdout.")]
ReportFormatFlag = Annotated[ReportFormat, Option("--format", help="What goes to stdout.")]
Jobs = Annotated[
    int | None,
    Option(min=1, metavar="N", help="How many cells are tested at once.  [default: 2 to 16, by cores and memory]"),
]
Registry = Annotated[str | None, Option(metavar="REPO", help="The repository that the cells' images are pushed to.")]
Context = Annotated[str | None, Option(metavar="NAME", help="The kubeconfig context.")]
Namespace = Annotated[str | None, Option(metavar="NAME", help="The namespace in which Jobs run.")]
Selector = Annotated[str | None, Option(metavar="LABELS", help="Use only the nodes with these labels.")]
Toleration = Annotated[list[str] | None, Option(metavar="TAINT", help="A taint to tolerate: KEY[=VALUE][:EFFECT].")]
Resource = Annotated[str | None, Option(metavar="NAME", help="The GPU resource.  [default: nvidia.com/gpu]")]
RuntimeClass = Annotated[str | None, Option(metavar="NAME", help="The pods' runtime class.")]
PullSecret = Annotated[list[str] | None, Option(metavar="NAME", help="A Secret that holds a registry's login.")]
EveryNode = Annotated[
    bool, Option("--every-node", help="On Kubernetes or Slurm, test every node, and not just one of each kind.")
]
