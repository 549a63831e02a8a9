"""Adds a Python, a compiler and system packages to a copy of an image, with the script that the Docker backend uses."""

import os
from collections.abc import Sequence
from pathlib import Path

from validator.backends.apptainer import program, sandboxes
from validator.backends.apptainer.images import Image
from validator.backends.apptainer.program import FOLDER, Apptainer, Container
from validator.backends.docker import builds, templates
from validator.caching import fingerprint
from validator.errors import CellProblem
from validator.probe.compatibility import NO_EAGER_TRITON
from validator.resolving.locks import find_uv
from validator.resolving.stacks import SystemNeeds
from validator.sources.site_settings import Sources
from validator.tasks import Task

_ADDED = "validator: added"
_SCRIPT = f"""
mkdir -p /opt/validator && cp -R {FOLDER}/tools/. /opt/validator && sh /opt/validator/add-python.sh &&
rm /opt/validator/uv && echo {_ADDED}
"""
_APT_SETTINGS = b'APT::Sandbox::User "root";\n'  # There is no other user to change to.
# Subordinate ids would leave files that the user cannot delete. The host's fakeroot may need a newer glibc than the
# image has. SingularityCE knows neither option.
_AS_A_USER = (
    ("--fakeroot", "--ignore-subuid"),
    ("--fakeroot", "--ignore-subuid", "--ignore-fakeroot-command"),
    ("--fakeroot",),
)
_AS_ROOT = ((), ("--userns",))


def key(image: Image, python: str, system: SystemNeeds) -> str:
    return f"added-{fingerprint(image.handle, templates.read('add-python.sh'), python, system.arguments())}"


def described(python: str, system: SystemNeeds) -> str:
    return ", ".join([f"Python {python}".strip(), *(["a compiler"] if system.compiler else []), *system.packages])


def add(apptainer: Apptainer, sources: Sources, sandbox: Path, python: str, system: SystemNeeds, task: Task) -> None:
    _make_mount_points(sandbox)
    container = Container(
        sandbox,
        ["/bin/sh", "-c", _SCRIPT],
        files={**builds.tools(sources, Path(find_uv())), "apt.conf": _APT_SETTINGS},
        env={
            "PYTHON": python,
            "APT_CONFIG": f"{FOLDER}/apt.conf",
            **system.arguments(),
            **builds.mirror_arguments(sources),
            **builds.private_arguments(sources),
        },
        network=True,
        privileges=_privileges(apptainer, sandbox, python, system, task),
    )
    said = []
    for line in apptainer.lines(container, sandboxes.BUILD_SECONDS, task):
        task.log(line)
        said.append(line.strip())
    if _ADDED not in said:
        summary = f"adding {described(python, system)} failed: {' '.join(said[-6:])[-400:]}"
        fix = f"set apt_mirror if this host has no internet, or {_ways_round(system)}"
        raise CellProblem(builds.failure_cause(said), summary, fix)


def _make_mount_points(sandbox: Path) -> None:
    """Apptainer does not make them in an image that it may write to."""
    (sandbox / FOLDER.lstrip("/")).mkdir(exist_ok=True)
    for name in ("etc/hosts", "etc/resolv.conf"):
        (sandbox / name).unlink(missing_ok=True)
        (sandbox / name).touch()


def _privileges(apptainer: Apptainer, sandbox: Path, python: str, system: SystemNeeds, task: Task) -> Sequence[str]:
    """The first options with which a container is root, as its package manager demands."""
    refusals: list[str] = []
    for options in _AS_A_USER if os.geteuid() else _AS_ROOT:
        privileges = [*options, "--writable"]
        said = apptainer.ask(Container(sandbox, ["id", "-u"], network=True, privileges=privileges), task)
        if said[-1:] == ["0"]:
            return privileges
        refusals += said
    task.log("\n".join(refusals))
    summary = program.problem(f"adding {described(python, system)} needs --fakeroot, which failed", refusals).summary
    raise CellProblem("image-build-failed", summary, _ways_round(system))


def _ways_round(system: SystemNeeds) -> str:
    if system.packages:
        return "use a base_image that has those packages, and leave system_packages out"
    if system.compiler:
        return (
            f"use `flavor: devel`, which has a compiler; where only torch needs one, set {NO_EAGER_TRITON}=1 under env"
        )
    return "install validator under a Python from conda or uv, which can be bound into the image, or set python_mirror"
