"""Results go to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Iterable
from typing import Any

from validator.redact import redact
from validator.reports import table
from validator.reports.model import Report


def write(text: str) -> None:
    sys.stdout.write(redact(text))
    sys.stdout.flush()


def say(message: str) -> None:
    print(redact(table.plain(message)), file=sys.stderr, flush=True)


def show(form: str, data: Any, lines: Iterable[str]) -> None:
    write(json.dumps(data, indent=1) + "\n" if form == "json" else "".join(f"{line}\n" for line in lines))


def show_report(report: Report, form: str) -> None:
    write(report.to_json() if form == "json" else table.render(report))
