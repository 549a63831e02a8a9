"""`validator init`: writes a first matrix file."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from validator.commands.hosts import HostChoice
from validator.matrix import expand, reader, spellings
from validator.matrix.model import Site
from validator.model import Host
from validator.plan import starter
from validator.projects import files
from validator.reports.formats.layout import wrap
from validator.reports.views import describe_host
from validator.resolving.stacks import Resolver
from validator.sources import private_urls, published, site_settings
from validator.util.errors import UsageError
from validator.util.tasks import Progress
from validator.util.wording import counted

if TYPE_CHECKING:
    from validator.plan.project_matrix import Step
    from validator.projects.discovery import Project


@dataclass(frozen=True)
class Draft:
    text: str
    choice: starter.Choice
    suits: str
    """The hosts that it was chosen for, in words."""


@dataclass(frozen=True)
class ProjectDraft:
    text: str
    project: "Project"
    steps: "list[Step]"
    """Today's stack, and then the candidates."""

    def to_data(self) -> dict[str, Any]:
        """Returns what was found in the project, and the matrix's text, as plain data.

        What the files do not state is None, even where the first cell had to assume it.
        """
        found = {axis: self.project.stated(axis) for axis in ("cuda", "torch", "python")}
        return {"found": {**found, "packages": self.project.package_names}, "matrix": self.text}

    def summary(self, path: Path) -> list[str]:
        today, *others = self.steps
        lines = [f"Wrote {path}: {counted(len(self.steps), 'cell')}.", "", f"Today: {today.cell.id}"]
        lines += [line for reason in today.reasons for line in wrap(reason, "  ")]
        lines += [line for step in others for line in wrap(f"{step.cell.id}, {step.reasons[0]}", "Candidate: ")]
        if not others:
            lines.append("No other known stack suits the hosts.")
        return [*lines, "", f"Next: validator plan {path}"]


def draft(site: Site, hosts_wanted: HostChoice, progress: Progress) -> Draft:
    settings, hosts = _written_settings(site), hosts_wanted.hosts(progress)
    if settings:
        sources, arch = site_settings.prepare(site), hosts[0].arch
        choice = starter.choose(hosts, published.online(sources, arch), Resolver(sources, arch))
    else:
        choice = starter.choose(hosts)
    suits = _in_words(hosts)
    return Draft(starter.render(choice, suits, hosts_wanted.targets(), settings), choice, suits)


def draft_from(
    source: Path,
    target: str | None,
    job: str | None,
    folder: Path,
    site: Site,
    hosts_wanted: HostChoice,
    progress: Progress,
) -> ProjectDraft:
    """Drafts a matrix from a project's files. `folder` is where the matrix will lie."""
    from validator.plan import project_matrix
    from validator.projects import discovery

    settings, hosts = _written_settings(site), hosts_wanted.hosts(progress)
    project = discovery.read(source, target, job, hosts[0].arch)
    sources = site_settings.prepare(site) if settings else None
    resolver = Resolver(sources, hosts[0].arch) if sources else None
    offered = published.online(sources, hosts[0].arch) if sources else expand.built_in
    today = project_matrix.today(project, hosts[0].arch)
    steps = [today, *project_matrix.candidates(today.cell, project, hosts, resolver, offered)]
    lines = project_matrix.render(project, steps, _in_words(hosts), folder)
    return ProjectDraft(
        "\n".join([*lines, *starter.closing_lines(hosts_wanted.targets(), settings), ""]), project, steps
    )


def _written_settings(site: Site) -> dict[str, str]:
    settings = {key: value for key, value in asdict(site).items() if value}
    for key, value in settings.items():
        if private_urls.with_references(value) != value:
            raise UsageError(f"--set {key} would write a secret into the file; put ${{VARIABLE}} in its place")
    return settings


def _in_words(hosts: Sequence[Host]) -> str:
    described = [describe_host(host, model.name) for host in hosts for model in host.gpus]
    return "; ".join(described) or "no GPU in particular"


def check_destination(path: Path, force: bool) -> None:
    """Raises UsageError if the matrix may not be written to this path.

    `--force` replaces a matrix, even a faulty one, but never another of the project's files.
    """
    if not path.exists():
        return
    if not _may_be_a_matrix(path):
        raise UsageError(
            f"{path} is not a matrix, so it will not be replaced; FILE is where the matrix is written. "
            f"To start from it: validator init --from {shlex.quote(str(path))}"
        )
    if not force:
        raise UsageError(f"{path} exists; pass --force to replace it, or name another file")


def _may_be_a_matrix(path: Path) -> bool:
    if not path.is_file():
        return not path.is_dir()
    text = re.sub(r"(?m)^\s*#.*|^---", "", files.text_of(path))
    keys = {spellings.key(key) for key in re.findall(r"""(?m)^[{"']*([\w-]+)["']?\s*:""", text)}
    is_yaml = path.suffix.lower() in (".yaml", ".yml") and not files.kind_of(path)
    ours = keys & set(reader.KEYS)
    if not keys:
        return not text.strip() or (is_yaml and "matrix" in path.stem.lower())
    others = keys - ours
    has_an_axis = is_yaml and bool(ours & {"cuda", "torch", "matrix"})
    return "jobs" not in keys and (len(ours) > len(others) or (has_an_axis and len(ours) == len(others)))


def write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{path}: cannot write the matrix: {error.strerror}") from None
