"""Changes to single lines of a project's files. They are shown to the user, and never written."""

import re
from collections.abc import Iterable, Sequence

from validator.results import LineChange


class Edits:
    def __init__(self, name: str, lines: Sequence[str]) -> None:
        self._name, self._before, self.lines = name, lines, list(lines)

    def replace(self, numbers: Iterable[int], old: str, new: str) -> bool:
        """In the first of these lines that has the text, where it is not part of a longer version. Says if one had."""
        pattern = re.compile(rf"(?<![\d.]){re.escape(old)}(?!\.?\d)")
        for index in (number - 1 for number in numbers):
            if not self.lines[index].lstrip().startswith("#") and pattern.search(self.lines[index]):
                self.lines[index] = pattern.sub(lambda _: new, self.lines[index], count=1)
                return True
        return False

    @property
    def changes(self) -> list[LineChange]:
        pairs = enumerate(zip(self._before, self.lines, strict=True), 1)
        return [LineChange(file=self._name, line=n, old=old, new=new) for n, (old, new) in pairs if old != new]
