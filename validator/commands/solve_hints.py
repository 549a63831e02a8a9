"""Ends the fixes that other versions can bring with the `solve` command that finds those versions."""

import shlex
from collections.abc import Sequence

from validator.catalog import gpus
from validator.libraries.table import entry_for
from validator.model import CellResult, Finding, Host


def host_flags(hosts: Sequence[Host]) -> list[str]:
    """Returns the flags that describe these hosts."""
    words = []
    for host in hosts:
        for gpu in host.gpus:
            words += ["--gpu", gpu.name if gpus.identify(gpu.name) else str(gpu.compute_capability)]
            words += ["--driver", host.driver] if host.driver else []
    return words


def with_hints(causes: Sequence[Finding], source: str | None, flags: Sequence[str]) -> list[Finding]:
    """Returns the causes, with the command at the end of each fix that changes a package.

    `source` is what `--from` can read. Without one, the command names the known libraries at fault. Any other name
    may be a private one, which on the index is someone else's package.
    """

    def hinted(cause: Finding) -> Finding:
        changes = (r.action in ("pin", "add", "remove", "other-build") or r.names == ("torch",) for r in cause.remedies)
        packages = [name for name in (cause.package, *cause.more_packages) if name and entry_for(name)]
        if not any(changes) or not (source or packages):
            return cause
        command = shlex.join(["validator", "solve", *(["--from", source] if source else packages), *flags])
        hint = f". To find versions that work, run `{command}`"
        return cause.model_copy(update={"fix": cause.fix.removesuffix(hint) + hint})

    return [hinted(cause) for cause in causes]


def of_run(cell: CellResult, hosts: Sequence[Host], source: str | None) -> CellResult:
    """Returns the result of a run with its hints. `source` is the run's report, or the environment that it checked."""
    if not any(cause.remedies for cause in cell.causes):
        return cell
    is_image = bool(cell.requested) and not cell.is_built
    flags = host_flags([host for host in hosts if host.id == cell.host]) if is_image or not source else []
    return cell.model_copy(update={"causes": with_hints(cell.causes, None if is_image else source, flags)})
