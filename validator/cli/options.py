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
Cuda = Annotated[list[str] | None, Option(metavar="X.Y", help="CUDA toolkits. Repeat an axis, or use commas.")]
Cudnn = Annotated[list[str] | None, Option(metavar="VERSION", help="cuDNN: a version, bundled, latest or image.")]
Torch = Annotated[list[str] | None, Option(metavar="VERSION", help="torch: a version, a build, latest or nightly.")]
Python = Annotated[list[str] | None, Option(metavar="X.Y", help="Python versions.")]
Image = Annotated[list[str] | None, Option(metavar="REF", help="An existing image, tested as it is.")]
Dockerfile = Annotated[Path | None, Option(metavar="PATH", help="Build the cells from your own Dockerfile.")]
Target = Annotated[str | None, Option(metavar="STAGE", help="The Dockerfile's stage.  [default: the last]")]
BuildArgs = Annotated[
    list[str] | None, Option("--build-arg", metavar="NAME=VALUE", help="For the Dockerfile. VALUE may hold {torch}.")
]
Secrets = Annotated[
    list[str] | None, Option("--secret", metavar="SECRET", help="For the Dockerfile: id=ID,env=NAME or id=ID,src=FILE.")
]
Job = Annotated[str | None, Option(metavar="NAME", help="Where MATRIX is a GitHub workflow, the job to read.")]
Only = Annotated[list[str] | None, Option(metavar="CELL", help="Only these: an id, a glob, or cuda=12.8,torch=2.8.")]
Require = Annotated[list[str] | None, Option(metavar="FEATURE", help="Fail a cell that lacks this feature.")]
Ignore = Annotated[list[str] | None, Option(metavar="GLOB", help="Do not count the faults of this package or path.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A site setting, such as wheelhouse.")]
SuiteName = Annotated[Suite | None, Option("--suite", help="Which checks run.  [default: standard]")]
Sweep = Annotated[int | None, Option(metavar="N", help="Also hold N random cuDNN cases against float64.")]
Seed = Annotated[int | None, Option(metavar="S", help="Picks the cases of the sweep.  [default: 0]")]
Speed = Annotated[bool | None, Option("--speed/--no-speed", help="Also time production-size workloads.")]
Timeout = Annotated[float | None, Option(min=1, metavar="SECONDS", help="The deadline for each check.  [default: 120]")]
Backend = Annotated[BackendName, Option(help="auto is docker where an engine is configured, else local.")]
Gpus = Annotated[str | None, Option(metavar="LIST", help="all, none, or indexes or UUIDs with commas.  [default: all]")]
Attach = Annotated[Route | None, Option(help="How Docker attaches the GPU.  [default: the first that works]")]
Arch = Annotated[str | None, Option(metavar="CPU", help="x86_64 or aarch64.  [default: what the GPU comes with]")]
AllowNoGpu = Annotated[bool, Option("--allow-no-gpu", help="On a host with no GPU, check all that needs none.")]
AllowIncomplete = Annotated[
    bool, Option("--allow-incomplete", help="Go on although cells, shards or target hosts have no results.")
]
Strict = Annotated[bool, Option("--strict", help="Exit 1 also on limited, unverified, skip and a surprise pass.")]
OutputFormat = Annotated[Format, Option("--format", help="What goes to stdout.")]
ReportFormatFlag = Annotated[ReportFormat, Option("--format", help="What goes to stdout.")]
Jobs = Annotated[
    int | None, Option(min=1, metavar="N", help="Probes, or Jobs, at once.  [default: 2 to 16, by cores and memory]")
]
Registry = Annotated[str | None, Option(metavar="REPO", help="Kubernetes: where built cells are pushed.")]
Context = Annotated[str | None, Option(metavar="NAME", help="Kubernetes: the kubeconfig context.")]
Namespace = Annotated[str | None, Option(metavar="NAME", help="Kubernetes: where Jobs run.")]
Selector = Annotated[str | None, Option(metavar="LABELS", help="Kubernetes: only the nodes with these labels.")]
Toleration = Annotated[list[str] | None, Option(metavar="TAINT", help="Kubernetes: tolerate KEY[=VALUE][:EFFECT].")]
Resource = Annotated[
    str | None, Option(metavar="NAME", help="Kubernetes: the GPU resource.  [default: nvidia.com/gpu]")
]
RuntimeClass = Annotated[str | None, Option(metavar="NAME", help="Kubernetes: the pods' runtime class.")]
PullSecret = Annotated[list[str] | None, Option(metavar="NAME", help="Kubernetes: an image pull secret.")]
EveryNode = Annotated[bool, Option("--every-node", help="Kubernetes, Slurm: test each node, not one of each class.")]
