"""The command that tidies up."""

import re
from typing import Annotated

from typer import Option

from validator.cli import options as flag
from validator.util.errors import UsageError

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_BYTES = {"": 1, "b": 1, **{unit + end: 1000**power for power, unit in enumerate("kmgt", 1) for end in ("", "b")}}


def _amount(name: str, text: str | None, units: dict[str, int]) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]*)", text.strip().lower())
    if not found or found[2] not in units:
        raise UsageError(f"{name} {text}: write a number and a unit, one of {', '.join(filter(None, units))}")
    return float(found[1]) * units[found[2]]


def clean(
    backend: Annotated[
        flag.BackendName, Option(help="Whose files to remove. auto means those of every backend.")
    ] = flag.BackendName.auto,
    older_than: Annotated[
        str | None,
        Option(metavar="AGE", help="Remove only the wheels that were not used for this long, such as 30d or 12h."),
    ] = None,
    max_size: Annotated[
        str | None,
        Option(metavar="SIZE", help="Remove only enough wheels to bring the store down to this size, such as 50GB."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be removed.")] = False,
    form: flag.OutputFormat = flag.Format.table,
) -> None:
    """Remove the containers, images, wheels and caches that validator keeps for its runs."""
    from validator.cli import output
    from validator.commands import clean
    from validator.reports.formats import layout
    from validator.util.wording import size_text

    limits = clean.Limits(_amount("--older-than", older_than, _SECONDS), _amount("--max-size", max_size, _BYTES))
    items = clean.clean(backend.value, dry_run, limits if limits != clean.Limits() else None)
    rows = [[item.kind, item.name, "" if item.size is None else size_text(item.size)] for item in items]
    total = size_text(sum(item.size or 0 for item in items))
    lines = [
        *layout.simple(rows, ("kind", "name", "size"), 1),
        "",
        f"{'Would remove' if dry_run else 'Removed'} {total}.",
    ]
    removed = [{"kind": item.kind, "name": item.name, "bytes": item.size} for item in items]
    output.show(form.value, {"dry_run": dry_run, "removed": removed}, lines if items else ["Nothing to remove."])


COMMANDS: flag.Commands = {"clean": clean}
