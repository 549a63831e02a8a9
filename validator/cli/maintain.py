"""The command that tidies up."""

from typing import Annotated

from typer import Option

from validator.cli import options as flag


def clean(
    backend: Annotated[flag.BackendName, Option(help="auto cleans both.")] = flag.BackendName.auto,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be removed.")] = False,
    form: flag.OutputFormat = flag.Format.table,
) -> None:
    """Remove the containers, thin images, stores and caches that validator made."""
    from validator import cleaning
    from validator.cli import output
    from validator.reports import table
    from validator.support import size_text

    items = cleaning.clean(backend.value, dry_run)
    rows = [[item.kind, item.name, "" if item.size is None else size_text(item.size)] for item in items]
    total = size_text(sum(item.size or 0 for item in items))
    lines = [
        *table.simple(rows, ("kind", "name", "size"), 1),
        "",
        f"{'Would remove' if dry_run else 'Removed'} {total}.",
    ]
    removed = [{"kind": item.kind, "name": item.name, "bytes": item.size} for item in items]
    output.show(form.value, {"dry_run": dry_run, "removed": removed}, lines if items else ["Nothing to remove."])


COMMANDS: flag.Commands = {"clean": clean}
