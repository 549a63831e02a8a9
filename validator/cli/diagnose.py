"""The commands that look for a cause."""

import codecs
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from validator.cli import flags, inputs, output
from validator.util.errors import Exit, HostError, UsageError

if TYPE_CHECKING:
    from validator.judging.facts import Facts

MAX_LOG_BYTES = 256 << 20
_PART_BYTES = 1 << 20


def doctor(
    slurm: flags.Slurm,
    matrix_file: Annotated[
        Path | None,
        Argument(metavar="[MATRIX]", help="Also check the indexes, registries and mirrors that this matrix needs."),
    ] = None,
    backend: flags.Backend = "auto",
    site: flags.Settings = None,
    form: flags.Format = "table",
) -> None:
    """Tell whether this host is able to run cells, and if not, why."""
    from validator.commands.doctor import examine, examine_slurm
    from validator.matrix import expand
    from validator.reports.formats import layout
    from validator.sources import site_settings
    from validator.util.wording import counted

    matrix = inputs.with_settings(inputs.matrix_at(matrix_file), site)
    settings = inputs.with_slurm(matrix, slurm).slurm
    asked = (site_settings.prepare(matrix.site), expand.expand(matrix) if matrix_file else [], backend)
    found = examine_slurm(*asked, settings) if slurm.is_on else examine(*asked)
    problems = sum(seen.status == "problem" for seen in found)
    lines = []
    for seen in found:
        cause = f" [{seen.cause}]" if seen.cause else ""
        lines += layout.wrap(seen.detail + cause, f"{seen.status:9}{seen.name:14} ")
        if seen.fix:
            lines += layout.wrap(seen.fix, f"{'fix: ':>24}")
    lines += ["", f"{counted(problems, 'problem')} found." if problems else "This host can run cells."]
    output.show(form, {"ok": not problems, "checks": [asdict(seen) for seen in found]}, lines)
    raise typer.Exit(Exit.UNKNOWN if problems else Exit.OK)


def explain(
    log: Annotated[str, Argument(metavar="FILE|-", help="The log, or - to read stdin.")],
    driver: Annotated[str | None, Option(metavar="VERSION", help="The driver of the host that failed.")] = None,
    gpu: Annotated[str | None, Option("--gpu", metavar="GPU", help="Its GPU, such as A100 or 8.6.")] = None,
    cuda: Annotated[str | None, Option(metavar="X.Y", help="The CUDA toolkit that was in use.")] = None,
    form: flags.Format = "table",
) -> None:
    """Name the cause and the fix for an error log."""
    from validator.judging import logs
    from validator.reports.formats import layout

    told = _told(driver, gpu, cuda)
    judged = logs.examine(_read(log), told, None if driver or gpu else _this_host())
    paragraphs = [layout.finding_lines(cause) for cause in judged.findings] or [["No known cause is in this log."]]
    if len(paragraphs) > 1:
        paragraphs.append(["The likeliest root cause is first."])
    paragraphs += [layout.wrap(note, "note:  ") for note in judged.notes]
    data: dict[str, object] = {"causes": [cause.model_dump() for cause in judged.findings]}
    if judged.notes:
        data["notes"] = judged.notes
    output.show(form, data, [line for lines in paragraphs for line in ("", *lines)][1:])


def _read(name: str) -> Iterator[str]:
    from validator.util.disk import encoding_of

    too_large = UsageError(f"{name}: a log may have at most {MAX_LOG_BYTES >> 20} MB; pass its end, with tail")
    try:
        with open(sys.stdin.fileno() if name == "-" else name, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_LOG_BYTES:
                raise too_large
            first = file.read(_PART_BYTES)
            if not first:
                output.say("warning: the log is empty. Errors usually go to stderr, so capture them with 2>&1.")
            parts = chain([first], iter(partial(file.read, _PART_BYTES), b""))
            yield from codecs.iterdecode(islice(parts, MAX_LOG_BYTES // _PART_BYTES), encoding_of(first), "replace")
            if file.read(1):  # A pipe does not tell its size beforehand.
                raise too_large
    except OSError as error:
        raise UsageError(f"{name}: cannot read the log: {error.strerror}") from None


def _told(driver: str | None, gpu: str | None, cuda: str | None) -> "Facts":
    """Returns the facts that the flags give."""
    from validator.judging.facts import Facts
    from validator.judging.hosts import described

    host = described("the host", driver and inputs.driver(driver), gpu, None)
    facts = Facts.of(host, next(iter(host.gpus), None))
    return replace(facts, cuda=cuda and inputs.single("cuda", cuda), arch=facts.arch if gpu else None)


def _this_host() -> "Facts | None":
    from validator.backends import processes
    from validator.backends.machine import this_machine
    from validator.judging.facts import Facts

    try:
        host = this_machine().with_survey(processes.survey()).host
    except HostError:
        return None
    return Facts.of(host, host.gpus[0] if len(host.gpus) == 1 else None)


COMMANDS: flags.Commands = {"doctor": doctor, "explain": explain}
