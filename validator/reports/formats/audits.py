"""Audits for which no host was named, in each format but HTML and JSON."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement

from validator.reports.formats import junit, layout, markdown, spreadsheet, table
from validator.results import Audit, Reach
from validator.wording import brief

HEADERS = ("GPU", "such as", "code", "oldest driver", "what sets the limits")
CODE = {"native": "native", "ptx": "PTX only", "none": "none", "run-time": "no own code"}
CAVEAT = "Predicted from the files; nothing was run."


def title(audit: Audit) -> str:
    return f"{audit.target} ({', '.join(filter(None, [audit.kind, audit.arch]))})"


def digest_line(audit: Audit) -> list[str]:
    """An image's name can stand for another image tomorrow, so its answer says which one was read."""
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
        parts.append(f"{f'driver {needed}' if needed else 'no driver'} for all of {_few(reach.driver_for_all_set_by)}")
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
        yield from [""] if notes(audit) else []

    return "\n".join([*(line for audit in audits for line in lines(audit)), CAVEAT]) + "\n"


def as_markdown(audits: Sequence[Audit]) -> str:
    lines = ["## Where it can run", "", f"**{CAVEAT}**", ""]
    for audit in audits:
        lines += [f"### {markdown.escape(title(audit))}", ""]
        lines += [line for digest in digest_line(audit) for line in (markdown.escape(digest), "")]
        lines += [lead_in(audit), ""] if audit.causes else []
        for cause in audit.causes:
            lines += [f"- **Cause:** {markdown.escape(f'{cause.id}: {cause.summary}')}"]
            lines += [f"  - **Fix:** {markdown.escape(cause.fix)}"]
        lines += ["", *markdown.table(HEADERS, map(row, audit.generations))] if audit.generations else [""]
        lines += [*(f"- **Note:** {markdown.escape(note)}" for note in notes(audit)), ""]
    return "\n".join(lines)


def as_csv(audits: Sequence[Audit]) -> str:
    """A row for each target and generation. A target without any gets one row, for its causes."""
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
    """Only a fault on every host fails, since no GPU was asked for. A prediction is never a passed test."""
    root = Element("testsuites", name="validator")
    for audit in audits:
        suite = SubElement(root, "testsuite", name=title(audit))
        causes = "\n".join(f"{cause.id}: {cause.summary}\nfix: {cause.fix}" for cause in audit.causes)
        fails = audit.broken or (strict and bool(audit.causes))
        cases = [("its files are whole", "failure" if fails else "skipped", causes or "no fault (predicted)")]
        cases += [("it could be judged", "error", "\n".join(audit.unjudged))] if audit.unjudged else []
        cases += [(label(reach), "skipped", f"{', '.join(row(reach)[2:])} (predicted)") for reach in audit.generations]
        for name, tag, text in cases:
            case = SubElement(suite, "testcase", classname="validator.audit", name=f"{name} [{title(audit)}]", time="0")
            SubElement(case, tag, message=text.partition("\n")[0]).text = text
    return junit.document(root)
