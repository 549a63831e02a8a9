"""Audits in each format: by GPU generation, by named host, and as a grid of GPUs by drivers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from validator.catalog import gpus, toolkits
from validator.model import Audit, CellResult, Finding, Reach, Report, Verdict
from validator.reports import views
from validator.reports.formats import junit, layout, markdown, spreadsheet, table
from validator.util import versions
from validator.util.wording import brief

HEADERS = ("GPU", "such as", "code", "oldest driver", "what sets the limits")
CODE = {"native": "native", "ptx": "PTX only", "none": "none", "run-time": "no own code"}
CAVEAT = "Predicted from the files; nothing was run."


def title(audit: Audit) -> str:
    return f"{audit.target} ({', '.join(filter(None, [audit.kind, audit.arch]))})"


def digest_line(audit: Audit) -> list[str]:
    """Returns a line with the digest for an image, and none for anything else.

    An image's name can stand for another image tomorrow, so its answer says which one was read.
    """
    return [audit.digest] if audit.digest and audit.kind == "image" else []


def label(reach: Reach) -> str:
    return f"{reach.name} sm_{reach.compute_capability.replace('.', '')}"


def limits(reach: Reach) -> str:
    if reach.code == "none":
        return _few(reach.code_set_by)
    parts = [f"PTX: {_few(reach.code_set_by)}"] if reach.code_set_by else []
    parts.append(f"driver: {_few(reach.driver_set_by)}")
    if reach.driver_for_all_set_by:
        needed = reach.oldest_driver_for_all
        driver = f"driver {needed}" if needed else "no driver"
        parts.append(f"{driver} for all of {_few(reach.driver_for_all_set_by)}")
    if reach.parts_without_code:
        parts.append(f"no code in {_few(reach.parts_without_code)}")
    return "; ".join(parts)


def _few(names: Sequence[str]) -> str:
    return brief(names, 2 if len(names) == 2 else 1)


def row(reach: Reach) -> list[str]:
    driver = "-" if reach.code == "none" else reach.oldest_driver or "none"
    return [label(reach), reach.examples, CODE[reach.code], driver, limits(reach)]


def notes(audit: Audit) -> list[str]:
    needs = [f"it needs these from its surroundings: {', '.join(audit.needs)}"] if audit.needs else []
    return [*needs, *audit.notes]


def lead_in(audit: Audit) -> str:
    return "It cannot run anywhere as it is:" if audit.broken else "On every host:"


def render(audits: Sequence[Audit], form: str, strict: bool) -> str:
    if form == "junit":
        return as_junit(audits, strict)
    return {"table": as_table, "markdown": as_markdown, "csv": as_csv}[form](audits)


def as_table(audits: Sequence[Audit]) -> str:
    def lines(audit: Audit) -> Iterator[str]:
        yield from (*layout.wrap(title(audit)), *digest_line(audit), "")
        if audit.causes:
            yield lead_in(audit)
            yield from (*(line for cause in audit.causes for line in table.finding_lines(cause, "    ")), "")
        if audit.generations:
            yield from (*layout.simple([row(reach) for reach in audit.generations], HEADERS, stretch=4), "")
        for note in notes(audit):
            yield from layout.wrap(note, "note: ")
        if notes(audit):
            yield ""

    return "\n".join([*(line for audit in audits for line in lines(audit)), CAVEAT]) + "\n"


def as_markdown(audits: Sequence[Audit]) -> str:
    lines = ["## Where it can run", "", f"**{CAVEAT}**", ""]
    for audit in audits:
        lines += [f"### {markdown.escape(title(audit))}", ""]
        lines += [line for digest in digest_line(audit) for line in (markdown.escape(digest), "")]
        if audit.causes:
            lines += [lead_in(audit), ""]
        for cause in audit.causes:
            lines += [f"- **Cause:** {markdown.escape(f'{cause.id}: {cause.summary}')}"]
            lines += [f"  - **Fix:** {markdown.escape(cause.fix)}"]
        lines.append("")
        if audit.generations:
            lines += markdown.table(HEADERS, map(row, audit.generations))
        lines += [*(f"- **Note:** {markdown.escape(note)}" for note in notes(audit)), ""]
    return "\n".join(lines)


def as_csv(audits: Sequence[Audit]) -> str:
    """Returns CSV with a row for each target and generation. A target without any gets one row, for its causes."""
    own = ("name", "compute_capability", "code", "oldest_driver", "oldest_driver_for_all")
    rows = [
        [
            *(audit.target, audit.kind, audit.arch, audit.digest),
            *(reach and getattr(reach, name) for name in own),
            reach and limits(reach),
            audit.broken,
            " ".join(cause.id for cause in audit.causes),
            " | ".join(notes(audit)),
        ]
        for audit in audits
        for reach in (*audit.generations,) or (None,)
    ]
    columns = ["target", "kind", "arch", "digest", "generation", *own[1:], "limits", "broken", "causes", "notes"]
    return spreadsheet.text([columns, *rows])


def as_junit(audits: Sequence[Audit], strict: bool) -> str:
    """Returns the audits as JUnit XML.

    Only a fault on every host fails, since no GPU was asked for. A prediction is never a passed test.
    """
    root = Element("testsuites", name="validator")
    for audit in audits:
        suite = SubElement(root, "testsuite", name=title(audit))
        causes = "\n".join(f"{cause.id}: {cause.summary}\nfix: {cause.fix}" for cause in audit.causes)
        fails = audit.broken or (strict and bool(audit.causes))
        cases = [("its files are whole", "failure" if fails else "skipped", causes or "no fault (predicted)")]
        if audit.unjudged:
            cases.append(("it could be judged", "error", "\n".join(audit.unjudged)))
        cases += [(label(reach), "skipped", f"{', '.join(row(reach)[2:])} (predicted)") for reach in audit.generations]
        for name, tag, text in cases:
            case = SubElement(suite, "testcase", classname="validator.audit", name=f"{name} [{title(audit)}]", time="0")
            SubElement(case, tag, message=text.partition("\n")[0]).text = text
    return junit.document(root)


def as_host_tables(report: Report) -> str:
    parts, lines = views.sections(report), []
    for name, records in views.across_hosts(parts).items():
        on_hosts = [(part.label, record) for part, record in zip(parts, records, strict=True) if record]
        digests = [line for audit in report.audits if audit.target == name for line in digest_line(audit)]
        lines += [*layout.wrap(name), *dict.fromkeys(digests), "", *_hosts(on_hosts), ""]
    return "\n".join([*lines, *layout.wrap(views.summary(report))]) + "\n"


def _hosts(on_hosts: Sequence[tuple[str, CellResult]]) -> Iterator[str]:
    """Yields the table of one target's verdicts on the hosts.

    The causes and notes that several hosts all have are given once, below the table.
    """
    records = [record for _, record in on_hosts]
    candidates = records[:1] if len(records) > 1 else []
    causes = [cause for first in candidates for cause in first.causes if all(cause in r.causes for r in records)]
    notes = [note for first in candidates for note in first.notes if all(note in r.notes for r in records)]
    heading, rows = layout.grid([[label, views.verdict_text(r)] for label, r in on_hosts], ("host", "verdict"))
    yield from heading
    for record, row in zip(records, rows, strict=True):
        yield from row
        own_causes = [cause for cause in record.causes if cause not in causes]
        yield from _remarks(own_causes, [note for note in record.notes if note not in notes])
    if causes or notes:
        yield from ("On all of these hosts:", *_remarks(causes, notes))


def _remarks(causes: Sequence[Finding], notes: Sequence[str]) -> Iterator[str]:
    for cause in causes:
        yield from table.finding_lines(cause, "    ")
    for note in notes:
        yield from layout.wrap(note, "    note:  ")


_WIDELY_USED = ("470", "535", "550", "570", "580")


class Square(NamedTuple):
    verdict: Verdict
    text: str
    reason: str


def drivers(audit: Audit, named: Iterable[str | None] = ()) -> list[str]:
    """Returns the driver branches that the grid shows.

    They are those at which the answer changes, the widely used ones, the newest, and those of the named hosts.
    """
    limits = [driver for reach in audit.generations for driver in (reach.oldest_driver, reach.oldest_driver_for_all)]
    wanted = filter(None, [*_WIDELY_USED, toolkits.newest().driver, *limits, *named])
    return sorted({versions.trim(driver, 1) for driver in wanted}, key=versions.parts)


def square(audit: Audit, reach: Reach, driver: str) -> Square:
    def is_before(other: str | None) -> bool:
        return not other or versions.parts(driver) < versions.parts(other)[:1]

    if driver not in toolkits.branches_for(gpus.sm(reach.compute_capability)):
        return Square("skip", "unsupported", f"driver {driver} does not support this GPU")
    if audit.broken:
        return Square("fail", "broken", "it cannot run anywhere as it is")
    if reach.code == "none":
        return Square("fail", "no code", f"no code for this GPU in {', '.join(reach.code_set_by)}")
    if is_before(reach.oldest_driver):
        return Square("fail", "old driver", f"this driver is too old for {', '.join(reach.driver_set_by)}")
    limits = [cause.summary for cause in audit.causes]
    if is_before(reach.oldest_driver_for_all):
        limits.append(f"this driver is too old for parts of {', '.join(reach.driver_for_all_set_by)}")
    if reach.parts_without_code:
        limits.append(f"no code for this GPU in {', '.join(reach.parts_without_code)}")
    if limits:
        return Square("limited", "limited", "; ".join(limits))
    if reach.code == "ptx":
        return Square("pass", "by PTX", f"the driver compiles the PTX of {', '.join(reach.code_set_by)} on first use")
    return Square("pass", "runs", "predicted to run")
