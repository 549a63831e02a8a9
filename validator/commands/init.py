"""`validator init`: writes a first matrix file."""

from dataclasses import asdict, dataclass
from pathlib import Path

from validator import redact
from validator.commands.hosts import HostChoice
from validator.errors import UsageError
from validator.matrix.model import Site
from validator.prediction import starter
from validator.reports.views import describe_host
from validator.resolving.stacks import Resolver
from validator.sources import published, site_settings
from validator.tasks import Progress


@dataclass(frozen=True)
class Draft:
    text: str
    choice: starter.Choice
    suits: str
    """The hosts that it was chosen for, in words."""


def draft(site: Site, hosts_wanted: HostChoice, progress: Progress) -> Draft:
    settings = {key: value for key, value in asdict(site).items() if value}
    for key, value in settings.items():
        if redact.holds_a_login(value):
            raise UsageError(f"--set {key} would write a login into the file; put ${{VARIABLE}} in its place")
    hosts = hosts_wanted.hosts(progress)
    if settings:
        sources, arch = site_settings.prepare(site), hosts[0].arch
        choice = starter.choose(hosts, published.online(sources, arch), Resolver(sources, arch))
    else:
        choice = starter.choose(hosts)
    described = [describe_host(host, model.name) for host in hosts for model in host.gpus]
    suits = "; ".join(described) or "no GPU in particular"
    return Draft(starter.render(choice, suits, hosts_wanted.targets(), settings), choice, suits)


def check_destination(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise UsageError(f"{path} exists; pass --force to replace it, or name another file")


def write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{path}: cannot write the matrix: {error.strerror}") from None
