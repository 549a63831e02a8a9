"""The indexes that an install command in a build uses: by its options, its variables and pip's configuration."""

import configparser
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from validator.matrix.model import Package
from validator.projects import files
from validator.projects.copied_files import CopiedFiles
from validator.projects.words import UNKNOWN

# For each of pip's settings, the variables and the options that give it too. A later one wins.
_SPELLINGS = {
    "index-url": (("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"), ("-i", "--index-url", "--default-index")),
    "extra-index-url": (("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX"), ("--extra-index-url", "--index")),
    "find-links": (("PIP_FIND_LINKS", "UV_FIND_LINKS"), ("-f", "--find-links")),
}
_CONFIGURATIONS = ("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/root/.pip/pip.conf", "/root/.config/pip/pip.conf")


class IndexSettings:
    def __init__(self, copied: CopiedFiles) -> None:
        self._copied = copied
        self.configured: dict[str, str] = {}
        """What `pip config set` has set so far, by names such as `index-url`."""

    def entries(
        self, options: Mapping[str, list[str]], variables: Mapping[str, str], where: Callable[[str], str]
    ) -> Iterator[Package]:
        """An address that only the build can tell has UNKNOWN in it."""
        saved = self._in_files(variables.get("PIP_CONFIG_FILE", "")) | self.configured
        for setting, (names, flags) in _SPELLINGS.items():
            texts = [saved.get(setting, ""), *(variables.get(name, "") for name in names)]
            places = [word for text in texts for word in text.split()]
            places += [value for flag in flags for value in options.get(flag, ())]
            for place in (re.sub(r"^[\w-]+=", "", text) for text in places):
                if setting == "index-url":
                    yield Package.index_url(place, where(place))
                elif setting == "extra-index-url":
                    yield Package("index", place, where(place))
                else:
                    found = place if "://" in place else self._copied.locate(place) or UNKNOWN
                    yield Package("links", str(found), where(place))
        if "--no-index" in options or variables.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes"):
            yield Package.index_url("", where("--no-index"))

    def _in_files(self, chosen: str) -> dict[str, str]:
        paths = (self._copied.locate(name, guess=False) for name in (*_CONFIGURATIONS, chosen) if name)
        texts = [files.text_of(path) for path in paths if path and path.is_file()]
        parser = configparser.RawConfigParser(strict=False)
        for text in (*texts, self._copied.written.get("pip.conf", ("",))[0]):
            with suppress(configparser.Error):  # pip would refuse it, and the build with it.
                parser.read_string(text)
        sections = [parser[name] for name in ("global", "install") if parser.has_section(name)]
        return {key.replace("_", "-"): value for section in sections for key, value in section.items()}
