"""Takes an installer's command line apart."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from validator.projects.words import UNKNOWN

CONDAS = ("conda", "mamba", "micromamba")
_TAKE_A_VALUE = re.compile(
    r"-[rceiftpCEnPo]|--(requirements?|constraints?|editable|(extra-)?index(-url|-strategy)?|default-index|find-links"
    r"|target|prefix|root|src|python(-version|-platform|-preference)?|platform|(no-|only-)binary|trusted-host|cert|proxy"
    r"|(default-)?timeout|(resume-)?retries|cache-dir|upgrade-(strategy|package)|progress-bar|root-user-action|log"
    r"|config-settings?|(global|build|install)-option|use-(feature|deprecated)|exists-action|report|wheel-dir|dest"
    r"|torch-backend|(no-)?extras?|(no-|only-)?group|overrides?|link-mode|prerelease|resolution|exclude-newer|package"
    r"|(reinstall|no-install|no-build-isolation|refresh)-package|directory|project|with(out)?|only|file|name|channel"
    r"|format|output(-file)?|keyring-provider|allow-insecure-host|solver|enablerepo|setopt)"
)
_WRAPPERS = ("sudo", "env", "time", "exec", "nice", "command", "xargs", "retry")
_WRAPPER_OPTIONS_WITH_A_VALUE = ("-n", "--name", "-p", "--prefix", "-u")


def unwrapped(words: Sequence[str]) -> list[str]:
    """Without what merely starts the real command, such as `sudo` or `conda run -n NAME`."""
    rest = list(words)
    while rest:
        program = posixpath.basename(rest[0])
        runs_in_environment = program in (*CONDAS, "uv", "poetry") and rest[1:2] == ["run"]
        if runs_in_environment or rest[0] in _WRAPPER_OPTIONS_WITH_A_VALUE:
            rest = rest[2:]
        elif program in _WRAPPERS or re.match(r"-|\w+=", rest[0]):
            rest = rest[1:]
        else:
            break
    return rest


def arguments(words: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The options with their values, and the other words."""
    options, plain = defaultdict(list), []
    remaining: Iterator[str] = iter(words)
    while (word := next(remaining, None)) is not None:
        name, has_value, value = word.partition("=")
        if not word.startswith("-"):
            plain.append(word)
        elif has_value and word.startswith("--"):
            options[name].append(value)
        elif bundle := re.fullmatch(r"-[qUvIy]*([ren])(.*)", word):
            options[f"-{bundle[1]}"].append(bundle[2] or next(remaining, ""))
        elif word in ("--index-url", "--extra-index-url", "--index", "--default-index"):
            # A build argument that has no default leaves no word, so the next one is not the option's address.
            value = next(remaining, "")
            is_address = bool(re.search(f"://|^/|{UNKNOWN}", value))
            options[word].append(value if is_address else UNKNOWN)
            remaining = remaining if is_address else chain(filter(None, [value]), remaining)
        else:
            options[word].append(next(remaining, "") if _TAKE_A_VALUE.fullmatch(word) else "")
    return options, plain
