"""A view as GitHub-flavoured Markdown."""

import html
import re
from collections.abc import Iterable, Iterator

from validator.reports.blocks import Block, Code, Fold, Heading, Items, Table, Text, View

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def escape(text: str) -> str:
    """Escapes the text for use inside a line of Markdown."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def render(view: View, max_bytes: int | None = None) -> str:
    """Returns the view as Markdown. To fit `max_bytes`, its details are left out, and then its body."""
    cut = Text("The rest is too long for this page; --format json has all of it.")
    for blocks in ([*view.body, *view.details], [*view.body, cut], [cut]):
        text = "\n".join([f"## {view.title}", "", f"**{escape(view.summary)}**", "", *lines([*blocks, *view.answer])])
        if max_bytes is None or len(text.encode()) <= max_bytes:
            break
    return text


def lines(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Heading(text):
                yield f"### {escape(text)}"
            case Text(text):
                yield escape(text)
            case Items(rows, title):
                if title:
                    yield from (f"#### {escape(title)}", "")
                for label, text in rows:
                    yield f"- **{label.capitalize()}:** {escape(text)}" if label else f"- {escape(text)}"
            case Table(headers, body):
                heading, *others = (
                    f"| {' | '.join(escape(str(value)) for value in row)} |" for row in (headers, *body)
                )
                yield from (heading, "|" + "---|" * len(headers), *others)
            case Fold(title, inside):
                yield from (f"<details><summary>{html.escape(title)}</summary>", "", *lines(inside), "</details>")
            case Code(text):
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
                yield from (f"{fence}sh", text, fence)
        yield ""
