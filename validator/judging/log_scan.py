"""Reads a log once: it reduces the log to what its tools said, and finds the versions and the signs of causes in it.

A pattern can match only where its plain parts occur. The long ones are all looked for at once, in pieces of eight
bytes: cut a text into such pieces at every fourth byte, and any eleven bytes of it contain a whole piece.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

from validator.catalog import toolkits, wheels
from validator.judging.causes import CAUSES
from validator.judging.facts import Facts
from validator.util import versions

BLOCK = 1 << 18
"""The characters that are worked on at a time."""
_LONGEST_RAISE = 4000

_ESCAPED = re.compile(r"\\\\{0,3}(u[0-9a-fA-F]{4}|x1b|033|[\"'/]|[nrt])")
_WINDOWS_PATH = re.compile(r"(\b[A-Za-z]:\\[^\s\"']{1,400})")
_CONTROLS = {"n": "\n", "r": "\n", "t": " ", "x1b": "\x1b", "033": "\x1b"}
_SPELLINGS_OF_ESCAPE = ("^[", "\u241b", "\ufffd", "\u2190", "#033")
# Each of these starts with a plain character, which lets the search skip ahead.
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")
_BARE_COLOUR = re.compile(r"\[[0-9;]{1,20}m")
_PLAIN = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "&gt;": ">", "&lt;": "<", "&quot;": '"'}
_PLAIN |= {"&#39;": "'", "\x00": "", "\ufeff": "", "\u200b": "", "%20": " ", "&#x27;": "'", "&nbsp;": " "}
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
      | (?:el)?if\s.*:$ | except\b.*:$ | assert\s | (?:print|warnings\.warn|logger\.\w+)\(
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
# Errors that their tool goes on to recover from.
_RECOVERED = ("Plan failed with a", "with freed_by_count=", "This is not a failure")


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
    return _UNUSED_COMPAT.sub("", "".join(text.lower().split()))


def _unescape(text: str) -> str:
    """Undoes JSON's and Python's escapes, except in Windows paths, where `\\n` may start a directory's name."""
    if "\\" not in text:
        return text
    pieces = _WINDOWS_PATH.split(text) if ":\\" in text else [text]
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


Need = tuple[str, ...]
"""At least one of these is in every match."""

_PIECE, _STEP = 8, 4
_LONG = _PIECE + _STEP - 1
_DIGITS_TO_SPACES = bytes.maketrans(b"0123456789", b" " * 10)
_TOKEN = re.compile(
    r"""(?P<atom> \\x.. | \\. | \[ (?:\\.|[^]\\])+ \] | \( (?:\?<?[:!=])? | \S )
        \s* (?P<repeat> [?*+] | \{[\d,]+\} )? \??""",
    re.VERBOSE,
)


class Sieve:
    """A quick filter for the patterns that cannot match a text, which has had its white space removed."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._needs = {pattern: needs(pattern) for pattern in patterns}
        words = {word for found in self._needs.values() for need in found for word in need}
        self._stems = {word: max(_without_numbers(word), key=len, default=b"") for word in words}
        pieces_by_word = {word: _pieces_of(stem) for word, stem in self._stems.items()}
        self._pieces = {word: pieces for word, pieces in pieces_by_word.items() if pieces}
        self._wanted = frozenset(piece for pieces in self._pieces.values() for piece in pieces)

    def possible(self, patterns: Iterable[str], text: str) -> list[str]:
        """Returns those of `patterns` that may match somewhere in the text."""
        data = b" ".join(set(_without_numbers(text)))  # Most of a log is the same words around other numbers.
        present = self._wanted.intersection(_cut(data)) | self._wanted.intersection(_cut(data[_STEP:]))

        @cache
        def occurs(word: str) -> bool:
            if word in self._pieces and present.isdisjoint(self._pieces[word]):
                return False
            return self._stems[word] in data and word in text

        @cache
        def is_met(need: Need) -> bool:
            return any(map(occurs, need))

        return [pattern for pattern in patterns if all(map(is_met, self._needs[pattern]))]


def _without_numbers(text: str) -> list[bytes]:
    return text.encode("utf-8", "replace").translate(_DIGITS_TO_SPACES).split()


def _cut(data: bytes) -> "memoryview[int]":
    return memoryview(data)[: len(data) - len(data) % _PIECE].cast("Q")


def _pieces_of(word: bytes) -> tuple[int, ...]:
    """Returns pieces of a word, one of which is a piece of any text that holds the word. A short word has none."""
    end = word[-_LONG:]
    return tuple(_cut(end[start:])[0] for start in range(_STEP)) if len(end) == _LONG else ()


def needs(pattern: str) -> list[Need]:
    """Returns what every match must contain, beginning with what is quickest to rule out."""
    found, _ = _group(_TOKEN.finditer(pattern))
    return sorted(found, key=lambda need: (sum(len(word) < _LONG for word in need), -_shortest(need)))


def _shortest(need: Need) -> int:
    return min(map(len, need))


def _group(tokens: Iterator[re.Match[str]]) -> tuple[list[Need], str | None]:
    """Reads up to the closing bracket. Gives the group's needs, and how often it is repeated."""
    branches: list[list[Need]] = [[]]
    word, repeat = "", None
    for token in tokens:
        atom, repeat = token["atom"], token["repeat"]
        if not repeat and (plain := re.fullmatch(r"([^.^$|()])|\\(\W)", atom)):
            word += plain[1] or plain[2]
            continue
        if word:
            branches[-1].append((word,))
        word = ""
        if atom == ")":
            break
        if atom == "|":
            branches.append([])
        elif atom.startswith("("):
            inner, repeat = _group(tokens)
            if atom in ("(", "(?:") and repeat in (None, "+"):
                branches[-1] += inner
    if word:
        branches[-1].append((word,))
    if not all(branches):
        return [], repeat
    if len(branches) == 1:
        return branches[0], repeat
    return [tuple(word for branch in branches for word in max(branch, key=_shortest))], repeat


_VERSION = r"(\d{1,4}(?:\.\d{1,4}){1,3})"
_TUPLE = r"\(?(\d{1,5}(?:[,.] ?\d{1,3}){0,2})"

# For each field, patterns over the lower-case log with single spaces. What an error says comes before any banner.
_PATTERNS = {
    "driver": (
        r"driver version ?: (\d{3}\.\d+(?:\.\d+)?)",
        r"kmd version: (\d{3}\.\d+(?:\.\d+)?)",
        r"kernel reported version is: (\d{3}\.\d+(?:\.\d+)?)",
    ),
    "driver_cuda": (
        r"too old \(found version (\d{4,5})\)",
        rf"driver version ?: [\d.]{{1,12}} cuda version ?: {_VERSION}",
        rf"cuda umd version: {_VERSION}",
    ),
    "cuda": (
        r"unsatisfied condition: cuda ?>= ?(\d+\.\d+)",
        rf"cuda compilation tools, release {_VERSION}",
        rf"cuda runtime version: {_VERSION}",
        rf"== cuda version {_VERSION}",
    ),
    "cuda_python": (rf"cuda[-_](?:bindings|python)(?:==| |-){_VERSION}",),
    "libcuda": (r"(/usr/local/cuda[\d.-]{0,8}/compat/(?:lib/|lib\.real/)?libcuda\.so[.\d]{0,16})",),
    "python": (rf"python version ?: {_VERSION}", r"/python(3\.\d{1,2})/(?:site|dist)-packages"),
    "torch": (
        r"torch version ?: (\d\.\d+\.\d[\w.+]{0,40})",
        r"pytorch [\w.+]{1,30} with cuda \w{1,6} \(you have (\d\.\d+\.\d[\w.+]{0,40})\)",
        r"the pytorch version \((\d\.\d+\.\d[\w.+]{0,40})\) is not compatible",
        r"torch[ =-]{1,2}(\d\.\d+\.\d[\w.]{0,20}\+(?:cu\d+|cpu))",
    ),
    "torch_cuda": (
        rf"cuda used to build pytorch ?: {_VERSION}",
        rf"version that was used to compile ?pytorch \({_VERSION}",
        rf"version torch was compiled with {_VERSION}",
        rf"pytorch has cuda version[= ]{_VERSION}",
        rf"pytorch binaries were compiled with cuda {_VERSION}",
    ),
    "cudnn": (
        rf"but (?:found runtime version|linked against) {_TUPLE}",
        rf"loaded runtime cudnn library: {_TUPLE}",
        r"cudnn version (\d{4,5}) is not compatible",
        r"loaded cudnn version (\d{4,5})",
        rf"nvidia[-_]cudnn[-_]cu\d\d(?:==| |-){_VERSION}",
    ),
    "cudnn_compiled": (rf"pytorch was compiled against {_TUPLE}", rf"but source was compiled with:? {_TUPLE}"),
}
# Over the squeezed log: the capability can decide the cause, so it must survive a line that is cut mid-word.
_CAPABILITY = (
    r"withcudacapabilitysm_(\d{2,3})",
    r"whichisof(?:cuda|compute)capability(?:\(cc\))?(\d{1,2}\.\d)",
    r"value'sm_(\d{2,3})[af]?'isnotdefined",
    r"computecapability:?(\d{1,2}\.\d)(?:,|vmm|core)",
)
_GPU_NAMES = (
    r"found gpu ?\d+ ([\w -]{1,60}?) which is of",
    r"(?:^|: )([\w -]{1,60}?) with cuda capability sm_",
    r"gpu 0: ([\w -]{1,60}?)(?: \(uuid|$)",
)
_LISTED_ARCHS = r"supports cuda capabilities((?: (?:sm|compute)_\d+a?){1,40})"
_WARNS_ABOUT_GPU = re.compile(r"which\s+is\s+of\s|with\s+CUDA\s+capability")
_WSL = ("microsoft-standard", "/usr/lib/wsl/", "/dev/dxg", "wsl environment detected")
# Fields that describe one thing, and so must not come partly from the caller and partly from the log.
_GROUPS = (("driver", "driver_cuda"), ("gpu", "capability"), ("torch", "torch_cuda", "torch_archs"))
_MARKS = (*_WSL, "aarch64", "x86_64", "which is of ", "with cuda capability", "supports hardware cc", "gpu 0: ")
TELLTALES = (*chain(*_PATTERNS.values()), *_CAPABILITY, *_MARKS, _GPU_NAMES[0], _LISTED_ARCHS)
"""Of a long log, `complete` needs only the first place where each of these matches."""


def facts_told(telltales: Collection[str], log: str, squeezed: str) -> set[str]:
    """Returns those of the telltales that match in a cleaned log."""
    flat = " ".join(log.lower().split()) if telltales else ""
    return {pattern for pattern in telltales if re.search(pattern, squeezed if pattern in _CAPABILITY else flat)}


def complete(facts: Facts, log: str) -> Facts:
    """Returns `facts`, with its gaps filled from a cleaned log.

    The GPU or cuDNN that an error names wins over the caller's.
    """
    found = {name: value for name, value in _read(log).items() if value}
    if found.get("capability") not in (None, facts.capability) and _WARNS_ABOUT_GPU.search(log):
        facts = replace(facts, gpu=None, capability=None)
    if found.get("cudnn_compiled"):
        facts = replace(facts, cudnn=None if "cudnn" in found else facts.cudnn, cudnn_compiled=None)
    for group in _GROUPS:
        if not _same_thing(facts, found, group):
            found = {name: value for name, value in found.items() if name not in group}
    return replace(facts, **{name: value for name, value in found.items() if not getattr(facts, name)})


def _same_thing(facts: Facts, found: dict[str, Any], group: tuple[str, ...]) -> bool:
    """Tells whether nothing says that the log is about another driver, GPU or torch than the caller's."""
    known = {name: getattr(facts, name) for name in group if getattr(facts, name)}
    if "driver" in known and "driver" not in found:
        known.setdefault("driver_cuda", toolkits.driver_cuda(known["driver"]))
    if "driver_cuda" in known and "driver" in found and "driver_cuda" not in found:
        return bool(known["driver_cuda"] == toolkits.driver_cuda(found["driver"]))
    return all(found.get(name, value) == value for name, value in known.items() if name != "torch_archs")


def _read(log: str) -> dict[str, Any]:
    flat = " ".join(log.lower().split())
    found: dict[str, Any] = {name: _first(patterns, flat) for name, patterns in _PATTERNS.items()}
    found["capability"] = _first(_CAPABILITY, flat.replace(" ", ""))
    for name, spell in (
        ("driver_cuda", _cuda_version),
        ("capability", _capability),
        ("cudnn", _cudnn_version),
        ("cudnn_compiled", _cudnn_version),
    ):
        found[name] = found[name] and spell(found[name])
    if not found["torch_cuda"] and (build := re.search(r"\+(cu\d{2,3})", found["torch"] or "")):
        found["torch_cuda"] = versions.cuda_of(build[1])
    return found | {
        "gpu": _gpu_name(log),
        "torch_archs": _listed_archs(flat) or _published_archs(found["torch"] or ""),
        "arch": "aarch64" if "aarch64" in flat and "x86_64" not in flat else None,
        "wsl": any(mark in flat for mark in _WSL),
    }


def _first(patterns: tuple[str, ...], flat: str) -> str | None:
    for pattern in patterns:
        if found := re.search(pattern, flat):
            return found[1]
    return None


def _gpu_name(log: str) -> str | None:
    lines = [line[:500] for line in log.splitlines() if "apability" in line or line.count("GPU 0:")][:50]
    names = (re.search(pattern, line, re.IGNORECASE) for pattern in _GPU_NAMES for line in lines)
    return next((name[1].strip() for name in names if name), None)


def _listed_archs(flat: str) -> tuple[str, ...]:
    """Returns the architectures that one of torch's warnings lists."""
    if listed := re.search(_LISTED_ARCHS, flat):
        return tuple(listed[1].split())
    built = re.findall(r"(\d{1,2})\.(\d) which supports hardware cc", flat) if "supports hardware cc" in flat else []
    return tuple(dict.fromkeys(f"sm_{major}{minor}" for major, minor in built))


def _published_archs(torch: str) -> tuple[str, ...]:
    """Returns the architectures of a build that the catalog knows for both CPUs."""
    release, _, build = torch.partition("+")
    x86, arm = (wheels.pypi_torch(release, arch) for arch in ("x86_64", "aarch64"))
    return tuple(dict.fromkeys(x86.archs + arm.archs)) if x86 and arm and x86.build == arm.build == build else ()


def _cuda_version(text: str) -> str:
    """Returns a CUDA version in dotted form. The driver API writes 12.2 as 12020."""
    return text if "." in text else f"{int(text) // 1000}.{int(text) % 1000 // 10}"


def _capability(text: str) -> str:
    return text if "." in text else f"{text[:-1]}.{text[-1]}"


def _cudnn_version(text: str) -> str:
    """Returns a cuDNN version in dotted form.

    cuDNN writes 8.9.2 as 8902 and 9.10.2 as 91002; torch writes (9, 10, 2).
    """
    if not text.isdigit():
        return re.sub(r"[,.] ?", ".", text)
    major, rest = divmod(int(text), 10000 if len(text) == 5 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


_OVERLAP = 6000
"""So much of each block is read again with the next. No pattern matches a longer text."""
_LOOKAHEAD = 64
"""A match that ends this close to the end of a block may be undone by what follows."""
_BEFORE, _AFTER = 1200, 800


class Place(NamedTuple):
    """Where a pattern is first found, with the squeezed text there."""

    position: int
    before: str
    error: str
    after: str


@dataclass(frozen=True)
class Scan:
    """What one reading of a log found."""

    places: dict[str, Place]
    excerpt: str
    """The cleaned blocks that are the first to state one of the facts, and the last block."""

    def first(self, patterns: tuple[str, ...]) -> Place | None:
        """Returns the earliest place at which any of these patterns was found."""
        return min((self.places[pattern] for pattern in patterns if pattern in self.places), default=None)


def scan(parts: Iterable[str]) -> Scan:
    """Reads a log, and returns where each sign's patterns first match. `parts` are the log, cut anywhere."""
    places: dict[str, Place] = {}
    kept: list[str] = []
    untold, overlap, offset = set(TELLTALES), "", 0
    for block, following in pairwise(chain(blocks(parts), [None])):
        cleaned = f"{overlap}\n{clean(block or '')}"
        squeezed = squeeze(cleaned)
        is_last = following is None
        wanted = (_sign_patterns() - places.keys()) | (set() if is_last else untold)
        possible = set(_sieve().possible(wanted, squeezed))
        for pattern in possible & _sign_patterns():
            found = _compiled(pattern).search(squeezed)
            if found and (is_last or found.end() <= len(squeezed) - _LOOKAHEAD):
                start, end = found.span()
                before, after = squeezed[max(0, start - _BEFORE) : start], squeezed[end : end + _AFTER]
                places[pattern] = Place(offset + start, before, found[0], after)
        told = facts_told(possible & untold, cleaned, squeezed)
        untold -= told
        if told or is_last:
            kept.append(cleaned)
        overlap = cleaned[-_OVERLAP:]
        offset += len(squeezed) - len(squeeze(overlap))
    return Scan(places, "\n".join(kept))


@cache
def _sign_patterns() -> frozenset[str]:
    signs = (sign for cause in CAUSES.values() for sign in cause.signs)
    return frozenset(pattern for sign in signs for pattern in (*sign.patterns, *sign.beside, *sign.without))


@cache
def _sieve() -> Sieve:
    return Sieve({*_sign_patterns(), *TELLTALES})


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.VERBOSE)
