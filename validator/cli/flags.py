"""The flags that several commands share, alone and in groups."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from typer import Argument, Option

if TYPE_CHECKING:
    from validator.backends.interface import BackendOptions
    from validator.commands.hosts import HostChoice

Command = Callable[..., None]
Commands = dict[str, Command]
Texts = list[str] | None
"""The values of a flag that may be repeated."""

DEFAULT_OUT = Path("validator-out")

BackendName = Literal["auto", "docker", "local", "apptainer", "kubernetes"]
FormatName = Literal["table", "json", "markdown", "csv", "junit", "html"]
Route = Literal["cdi", "hook", "runtime"]

Format = Annotated[Literal["table", "json"], Option("--format", help="What goes to stdout.")]
ReportFormat = Annotated[FormatName, Option("--format", help="What goes to stdout.")]
Details = Annotated[bool, Option("--details", help="Also show each cell whole, below the table.")]
Strict = Annotated[
    bool, Option("--strict", help="Also exit 1 on limited, unverified or skip, or if an expected failure passes.")
]
AllowIncomplete = Annotated[
    bool, Option("--allow-incomplete", help="Go on although cells, shards or target hosts have no results.")
]
Backend = Annotated[
    BackendName, Option(help="Where cells run. auto is docker if an engine is configured, and else local.")
]
Settings = Annotated[
    Texts,
    Option(
        "--set", metavar="KEY=VALUE", help="Set a mirror, a proxy or the like, as in index_url=URL or wheelhouse=DIR."
    ),
]
Require = Annotated[Texts, Option(metavar="FEATURE", help="A feature that must work, such as compile or bf16.")]
Prefer = Annotated[
    str,
    Option(metavar="WHAT", help="What decides between cells that work: newest, smallest, oldest-driver or fastest."),
]
Target = Annotated[str | None, Option(metavar="STAGE", help="The Dockerfile's stage.  [default: the last]")]
Offline = Annotated[bool, Option("--offline", help="Ask no index or registry, and use only the built-in facts.")]
Job = Annotated[str | None, Option(metavar="NAME", help="The job to read, if the file is a GitHub workflow.")]


@dataclass(frozen=True)
class Cells:
    """Which cells there are."""

    file: Annotated[Path | None, Argument(metavar="[MATRIX]", help="The matrix file.  [default: matrix.yaml]")] = None
    cuda: Annotated[Texts, Option(metavar="X.Y", help="CUDA versions. For several, use commas.")] = None
    cudnn: Annotated[Texts, Option(metavar="VERSION", help="cuDNN: a version, bundled, latest or image.")] = None
    torch: Annotated[Texts, Option(metavar="VERSION", help="torch: a version, a build, latest or nightly.")] = None
    versions: Annotated[
        Texts, Option(metavar="NAME=VERSION", help="Any package as an axis, as in onnxruntime-gpu=1.26,1.32.")
    ] = None
    packages: Annotated[Texts, Option(metavar="PACKAGE", help="A package, wheel or requirements file to add.")] = None
    python: Annotated[Texts, Option(metavar="X.Y", help="Python versions.")] = None
    image: Annotated[Texts, Option(metavar="REF", help="An existing image, tested as it is.")] = None
    only: Annotated[
        Texts, Option(metavar="CELL", help="Only these cells: an id, a glob, or versions such as cuda=12.8,torch=2.8.")
    ] = None
    job: Job = None
    dockerfile: Annotated[Path | None, Option(metavar="PATH", help="Build the cells from your own Dockerfile.")] = None
    target: Target = None
    build_arg: Annotated[
        Texts, Option(metavar="NAME=VALUE", help="A build argument. VALUE may hold {cuda} or {torch}.")
    ] = None
    secret: Annotated[
        Texts, Option("--secret", metavar="SECRET", help="A build secret: id=ID,env=NAME or id=ID,src=FILE.")
    ] = None

    @property
    def axes(self) -> dict[str, list[str]]:
        """Returns the values of each built-in axis that a flag gives, as they were typed."""
        given = {axis: getattr(self, axis) for axis in ("cuda", "cudnn", "torch", "python", "image")}
        return {axis: values for axis, values in given.items() if values}

    @property
    def names_a_stack(self) -> bool:
        """Tells whether the flags say what is in a cell, so that they need no file."""
        return bool(self.axes or self.versions or self.packages or self.dockerfile)


@dataclass(frozen=True)
class Checks:
    """What is checked in each cell."""

    suite: Annotated[
        Literal["quick", "standard", "full"] | None, Option(help="Which checks run.  [default: standard]")
    ] = None
    require: Require = None
    ignore: Annotated[Texts, Option(metavar="GLOB", help="Do not count the faults of this package or path.")] = None
    sweep: Annotated[int | None, Option(metavar="N", help="Also compare N random cuDNN cases with float64.")] = None
    seed: Annotated[int | None, Option(metavar="S", help="Picks the cases of the sweep.  [default: 0]")] = None
    speed: Annotated[bool | None, Option("--speed/--no-speed", help="Also time production-size workloads.")] = None
    timeout: Annotated[
        float | None, Option(min=1, metavar="SECONDS", help="The deadline for each check.  [default: 120]")
    ] = None


@dataclass(frozen=True)
class Access:
    """How cells reach this host's GPUs and images."""

    gpus: Annotated[
        str | None,
        Option(metavar="LIST", help="The GPUs to use: all, none, or indexes or UUIDs such as 0,2.  [default: all]"),
    ] = None
    allow_no_gpu: Annotated[
        bool, Option("--allow-no-gpu", help="If the host has no GPU, run the checks that need none.")
    ] = False
    attach: Annotated[Route | None, Option(help="How Docker attaches the GPU.  [default: the first that works]")] = None
    pull: Annotated[bool, Option("--pull", help="Pull images even if the engine has their tag.")] = False

    def options(self, python: str | None = None) -> "BackendOptions":
        from validator.backends.interface import BackendOptions

        return BackendOptions(self.gpus, self.allow_no_gpu, self.attach, self.pull, python)


@dataclass(frozen=True)
class Hosts:
    """The hosts that a prediction is for."""

    gpu: Annotated[
        Texts, Option("--gpu", metavar="GPU", help="A host's GPU, such as A100 or 8.6. Repeat it, or use commas.")
    ] = None
    driver: Annotated[
        Texts, Option(metavar="VERSION", help="A driver, such as 535.104.05: one for each GPU, or one for them all.")
    ] = None
    arch: Annotated[
        str | None, Option(metavar="CPU", help="x86_64 or aarch64.  [default: what the GPU comes with]")
    ] = None
    attach: Annotated[Route | None, Option(help="How the hosts attach GPUs.  [default: not known]")] = None

    def choice(self) -> "HostChoice":
        from validator.commands.hosts import HostChoice

        return HostChoice.of(self.driver, self.gpu, self.arch)


@dataclass(frozen=True)
class Kubernetes:
    """The keys of a matrix's `kubernetes:` section."""

    context: Annotated[str | None, Option(metavar="NAME", help="The kubeconfig context.")] = None
    selector: Annotated[str | None, Option(metavar="LABELS", help="Use only the nodes with these labels.")] = None
    registry: Annotated[str | None, Option(metavar="REPO", help="The repository that the images are pushed to.")] = None
    namespace: Annotated[str | None, Option(metavar="NAME", help="The namespace in which Jobs run.")] = None
    tolerations: Annotated[
        Texts, Option("--toleration", metavar="TAINT", help="A taint to tolerate: KEY[=VALUE][:EFFECT].")
    ] = None
    resource: Annotated[str | None, Option(metavar="NAME", help="The GPU resource.  [default: nvidia.com/gpu]")] = None
    runtime_class: Annotated[str | None, Option(metavar="NAME", help="The pods' runtime class.")] = None
    pull_secrets: Annotated[
        Texts, Option("--pull-secret", metavar="NAME", help="A Secret that holds a registry's login.")
    ] = None


@dataclass(frozen=True)
class Slurm:
    """Whether Slurm is used, and the keys of a matrix's `slurm:` section."""

    is_on: Annotated[
        bool, Option("--slurm", help="Use this Slurm cluster. Each of its partitions and GPU types is a host.")
    ] = False
    partition: Annotated[
        Texts, Option(metavar="NAME", help="Use only these Slurm partitions.  [default: all with GPUs]")
    ] = None
    gpu_type: Annotated[Texts, Option(metavar="TYPE", help="Use only these Slurm types of GPU, such as a100.")] = None
    account: Annotated[str | None, Option(metavar="NAME", help="The Slurm account that is charged.")] = None
    srun_option: Annotated[Texts, Option(metavar="OPTION", help="One more option for srun, such as --time=30.")] = None


def spread(command: Command) -> Command:
    """Returns the command as Typer needs it, with a parameter for each flag of its groups.

    A group is a parameter whose type is one of the dataclasses above. `Annotated[Checks, "suite", "require"]` takes
    only those of the group's flags, and the others keep their defaults.
    """
    groups: dict[str, tuple[type, list[str]]] = {}
    parameters = []
    for own in inspect.signature(command).parameters.values():
        kind, *chosen = get_args(own.annotation) or [own.annotation]
        if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
            parameters.append(own.replace(kind=own.KEYWORD_ONLY))
            continue
        fields = [field for field in dataclasses.fields(kind) if field.name in chosen or not chosen]
        groups[own.name] = kind, [field.name for field in fields]
        parameters += [
            inspect.Parameter(f.name, own.KEYWORD_ONLY, default=f.default, annotation=f.type) for f in fields
        ]

    def gathered(**values: Any) -> None:
        made = {group: kind(**{name: values.pop(name) for name in names}) for group, (kind, names) in groups.items()}
        command(**values, **made)

    gathered.__doc__ = command.__doc__
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return gathered
