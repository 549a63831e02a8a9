"""Changes to single lines of a project's files. They are shown to the user, and never written."""

import re
from collections.abc import Iterable, Sequence

from validator.model import LineChange


class Edits:
    """A copy of a file's lines that can be changed, and that tells which of them were."""

    def __init__(self, name: str, lines: Sequence[str]) -> None:
        self._name, self._before, self.lines = name, lines, list(lines)

    def replace(self, numbers: Iterable[int], old: str, new: str) -> bool:
        """Replaces a text in the first of these lines that has it, and tells whether one had.

        A comment does not count, nor does a text that is part of a longer version.
        """
        pattern = re.compile(rf"(?<![\d.]){re.escape(old)}(?!\.?\d)")
        for index in (number - 1 for number in numbers):
            if not self.lines[index].lstrip().startswith("#") and pattern.search(self.lines[index]):
                self.lines[index] = pattern.sub(lambda _: new, self.lines[index], count=1)
                return True
        return False

    def replace_hashes(self, number: int, sha256: str) -> bool:
        """Leaves one `--hash` in the requirement that starts on this line. Says whether it had any."""
        last = next((n for n in range(number - 1, len(self.lines)) if not self.lines[n].rstrip().endswith("\\")), None)
        indexes = range(number - 1, len(self.lines) if last is None else last + 1)
        hashed = [index for index in indexes if "--hash" in self.lines[index]]
        for index in hashed:
            start = self.lines[index].partition("--hash")[0]
            self.lines[index] = f"{start}--hash=sha256:{sha256}" if index == hashed[0] else ""
        return bool(hashed)

    @property
    def changes(self) -> list[LineChange]:
        pairs = enumerate(zip(self._before, self.lines, strict=True), 1)
        return [LineChange(file=self._name, line=n, old=old, new=new) for n, (old, new) in pairs if old != new]
