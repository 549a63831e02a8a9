"""Reduces a log, as people paste or save it, to what its tools said."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Iterable, Iterator

BLOCK = 1 << 18
"""The characters that are worked on at a time."""
_LONGEST_RAISE = 4000

_ESCAPED = re.compile(r"\\\\{0,3}(u[0-9a-fA-F]{4}|x1b|033|[\"'/]|[nrt])")
_WINDOWS_PATH = re.compile(r"((?:\b[A-Za-z]:|\\site-packages)\\[^\s\"']{1,400})")
_CONTROLS = {"n": "\n", "r": "\n", "t": " ", "x1b": "\x1b", "033": "\x1b"}
_SPELLINGS_OF_ESCAPE = ("^[", "\u241b", "\ufffd", "\u2190", "#033")
# Each of these starts with a plain character, which lets the search skip ahead.
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")
_BARE_COLOUR = re.compile(r"\[[0-9;]{1,20}m")
_PLAIN = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "&gt;": ">", "&lt;": "<", "&quot;": '"'}
_PLAIN.update({"&#39;": "'", "\x00": "", "\ufeff": "", "\u200b": "", "%20": " ", "&#x27;": "'", "&nbsp;": " "})
_MARKUP = re.compile(r"\*\*|</?(?:b|strong|code|pre)>|\\(?=[_*\[\]])")
_SOURCE_COLUMN = re.compile(r"  \w{1,60}\.py:\d{1,5} *$", re.MULTILINE)  # Rich puts it amid a wrapped message.
_LINE_BREAK = re.compile(r"<br ?/?>|#012")
_LINK = re.compile(r"\[([^\[\]\n]{1,300})\]\(https?://[^\s()]{1,600}\)")
_PREFIX = re.compile(
    r"""(?:\s*(?:
        \[?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d[.,\d]*(?:Z|[+-]\d\d:?\d\d)?\]?:?(?:\ std(?:out|err)\ [FP])?
      | \[?\d\d:\d\d:\d\d[.,\d]*\]?
      | [A-Z][a-z]{2}\ +\d+\ \d\d:\d\d:\d\d\ \S{1,64}\ \S{1,64}:        # syslog
      | \#\d+\ (?:\d+\.\d+\ )? | \d+\.\d{1,3}\                          # docker build
      | \[\d+,\d+\]<std(?:out|err)>:                                    # mpirun
      | \[[\w/.:, -]{1,80}\]:?(?=\s) | \[(?:rank|default)\d+\]:         # ranks, pods, steps
      | \([\w .=:,-]{0,60}pid=[\w .=,]{1,40}\)                          # vLLM and Ray workers
      | (?:ERROR|WARNING|INFO)\ \d\d-\d\d\ \d\d:\d\d:\d\d
      | [EWIV]\d{4}\ [\d:.]{8,16}\ +\d+\ \S{1,200}\]                    # glog
      | -{0,4}>\ \d+\  | \d{1,5}\ (?=\ |\#|if\ |raise\ )                 # source listings
      | [\w.-]{1,60}\ +\|(?=\s)                                         # docker compose
      | \d{1,4}:(?=\s) | E(?=\s\s) | [>|\u2500-\u257f]                  # srun, pytest, quotes and boxes
    )){1,8}""",
    re.VERBOSE,
)
# Lines that quote an error's words without reporting one: source code, shell commands and advice.
_MENTION = re.compile(
    r"""(?:\#\s|//\s|\+\ |\$\ )?(?:echo|e?grep|printf)\s
      | \#\s+(?:[a-z]|(?:If|This|Note|NOTE|TODO|Fix|Avoid|Workaround|See)\b)(?!.*(?:Error|error:))
      | (?:el)?if\s.*:$ | except\b.*:$ | (?:print|warnings\.warn|logger\.\w+)\(
      | assert\s(?!torch\.cuda\.is_available\(\)$)
      | (?:HEAD\ is\ now\ at|Switched\ to)\s
      | (?i:(?:(?:note|tip|hint|info):\s*)?(?:if\ you\ (?:see|get|hit|encounter|run\ into)|to\ (?:avoid|prevent))\s)
      | \S{1,300}::.{1,300}\s(?:PASSED|SKIPPED|XFAIL) | (?:PASSED|SKIPPED|XFAIL)\s
    """,
    re.VERBOSE,
)
_RAISE = re.compile(r"""raise \w+\((?:\s*(?:\d+\s+)?f?(?:"[^"\n]{0,300}"|'[^'\n]{0,300}')){1,10}""")
# A longer line may be a whole log that lost its line breaks, so it is kept whatever it starts with.
_LONGEST_MENTION = 600
# NGC images say why they did without forward compatibility, and then run. This is over the squeezed text.
_UNUSED_COMPAT = re.compile(r"containerbutwasunavailable:\[\[.{0,300}?\]\]")
# TensorFlow looks for the CUDA runtime on import, even where it is not used, and then takes its warning back.
_TAKEN_BACK = re.compile(r"couldnotloaddynamiclibrary'(?:lib)?cudart.{0,2000}?(?=ignoreabovecudartdlerror)")
# Errors that their tool goes on to recover from.
_RECOVERED = ("Plan failed with a", "with freed_by_count=", "This is not a failure", "load safetensors using method")


def blocks(parts: Iterable[str]) -> Iterator[str]:
    """Yields the same text in blocks, cut where it does least harm to clean each side by itself.

    There is always at least one block.
    """
    pending = ""
    for part in parts:
        for start in range(0, len(part), BLOCK):
            pending += part[start : start + BLOCK]
            while len(pending) > BLOCK:
                end = _end_of_block(pending)
                yield pending[:end]
                pending = pending[end:]
    yield pending


def _end_of_block(text: str) -> int:
    """Returns the position at which to cut off the first block.

    That is after a line, or failing that after a word, and not within a `raise` statement that a traceback shows.
    """
    statement = text.rfind("raise ", BLOCK - _LONGEST_RAISE, BLOCK)
    for mark in ("\n", "\r", "\\n", " "):
        at = text.rfind(mark, BLOCK // 2, BLOCK if statement < 0 else statement)
        if at >= 0:
            return at + len(mark)
    return BLOCK


def clean(text: str) -> str:
    """Returns the log without escapes, colour, per-line prefixes and lines that only mention an error."""
    text = _without_colour(_unescape(text))
    for mark, plain in _PLAIN.items():
        text = text.replace(mark, plain)
    text = _LINK.sub(r"\1", _MARKUP.sub("", _LINE_BREAK.sub("\n", text)))
    text = _SOURCE_COLUMN.sub("", text)
    lines = [_without_prefix(line.strip()) for line in text.splitlines()]
    lines = [line for line in lines if line and (len(line) > _LONGEST_MENTION or not _MENTION.match(line))]
    for words in _RECOVERED:
        if words in text:
            lines = [line for line in lines if len(line) > _LONGEST_MENTION or words not in line]
    return _RAISE.sub("raise (", "\n".join(lines))


def _without_prefix(line: str) -> str:
    if prefix := _PREFIX.match(line):
        line = line[prefix.end() :]
    return line.strip(" \t|\u2502")


def squeeze(text: str) -> str:
    """Returns the text in lower case with no white space, so that neither spacing nor wrapping matters."""
    return _TAKEN_BACK.sub("", _UNUSED_COMPAT.sub("", "".join(text.lower().split())))


def _unescape(text: str) -> str:
    """Undoes JSON's and Python's escapes, except in Windows paths, where `\\n` may start a directory's name."""
    if "\\" not in text:
        return text
    pieces = _WINDOWS_PATH.split(text) if ":\\" in text or "-packages\\" in text else [text]
    pieces[::2] = map(_unescape_all, pieces[::2])
    return "".join(pieces)


def _unescape_all(text: str) -> str:
    pieces = _ESCAPED.split(text)
    pieces[1::2] = map(_character, pieces[1::2])
    return "".join(pieces)


@lru_cache(1024)
def _character(code: str) -> str:
    return chr(int(code[1:], 16)) if code[0] == "u" else _CONTROLS.get(code, code)


def _without_colour(text: str) -> str:
    for spelling in _SPELLINGS_OF_ESCAPE:
        text = text.replace(f"{spelling}[", "\x1b[")
    return _BARE_COLOUR.sub("", _COLOUR.sub("", text))
