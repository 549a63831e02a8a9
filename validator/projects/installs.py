"""Works out what the commands in a Dockerfile or a workflow install: with pip, uv, Poetry, conda, apt and dnf.

For that it follows which of the project's files were copied where, and which indexes each command is given.
"""

import configparser
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from validator.matrix.model import Package, as_one_install
from validator.projects import clues, conda, dependencies, files, needs, shell
from validator.projects.needs import Needs, Statement
from validator.projects.pyprojects import Pyproject
from validator.projects.shell import UNKNOWN
from validator.resolving import pin_overrides
from validator.sources.site_settings import pip_install_settings
from validator.util import versions
from validator.util.errors import UsageError


class CopiedFiles:
    """Maps the paths inside a build to the project's files that were copied there."""

    def __init__(self, context: Path) -> None:
        self.context = context
        self.folder = "/"
        """Where the current command runs."""
        self.written: dict[str, tuple[str, str]] = {}
        """The files that the build writes itself, by name: their text, and where that stands."""
        self.cloned: set[str] = set()
        """The names of the folders that the build clones other repositories into."""
        self._copies: list[tuple[str, Path]] = []

    def copy(self, source: str, target: str, into_folder: bool) -> None:
        pattern = posixpath.normpath(source.lstrip("/") or ".")
        is_pattern = re.search(r"[*?\[]", pattern) and "**" not in pattern
        paths = self.context.glob(pattern) if is_pattern else [self.context / pattern]
        for path in paths:
            inside = posixpath.join(target, path.name) if os.path.isfile(path) and into_folder else target
            self._copies.append((posixpath.normpath(inside), path))

    def locate(self, name: str, guess: bool = True) -> Path | None:
        """Returns the project's file behind a path in the build, or None.

        Where no COPY explains the name, a `guess` goes by the end of its path.
        """
        inside = posixpath.normpath(posixpath.join(self.folder, name))
        parts = inside.strip("/").split("/")
        candidates = [
            path / posixpath.relpath(inside, target)
            for target, path in reversed(self._copies)
            if f"{inside}/".startswith(target.rstrip("/") + "/")
        ]
        if guess and not self.cloned & set(parts):
            candidates += [self.context.joinpath(*parts[start:]) for start in range(len(parts))]
        return next((path for path in candidates if os.path.exists(path)), None)


# For each of pip's settings, the variables and the options that give it too. A later one wins.
_SPELLINGS = {
    "index-url": (("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"), ("-i", "--index-url", "--default-index")),
    "extra-index-url": (("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX"), ("--extra-index-url", "--index")),
    "find-links": (("PIP_FIND_LINKS", "UV_FIND_LINKS"), ("-f", "--find-links")),
}
_CONFIGURATIONS = ("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/root/.pip/pip.conf", "/root/.config/pip/pip.conf")


class IndexSettings:
    """The indexes that pip and uv are given during a build, by files, variables and options."""

    def __init__(self, copied: CopiedFiles) -> None:
        self._copied = copied
        self.configured: dict[str, str] = {}
        """What `pip config set` has set so far, by names such as `index-url`."""

    def entries(
        self, options: Mapping[str, list[str]], variables: Mapping[str, str], where: Callable[[str], str]
    ) -> Iterator[Package]:
        """Yields the indexes and the links that one command uses.

        An address that only the build can tell has UNKNOWN in it.
        """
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
        return pip_install_settings(parser)


_INSTALLERS = ("pip", "setuptools", "wheel", "uv", "poetry", "pipx", "virtualenv", "pip-tools", "poetry-plugin-export")
_PART_OF_THE_CELL = re.compile(
    r"(lib)?python.*|pipx?|virtualenv|cuda.*|cudnn.*|lib(cudnn|cublas|cufft|curand|cusolver|cusparse|nccl|nv|npp).*"
    r"|(lib)?nvidia.*|tensorrt.*|software-properties-common|ca-certificates"
)
_MOST_NESTING = 3

Where = Callable[[str], str]
"""Gives the file and the line on which a word stands."""


class Installs:
    """Collects what a build's base images and commands install.

    `needs.packages` has them as a matrix would list them, with dependency files by their path.
    """

    def __init__(self, context: Path) -> None:
        self.needs = Needs()
        self.system_packages: dict[str, str] = {}
        """Each with where it is installed."""
        self.keeps_system_packages = True
        self.files = CopiedFiles(context)
        self._indexes, self._depth = IndexSettings(self.files), 0

    def base(self, image: str, where: str, is_final: bool) -> None:
        """Records what a base image's name says about the stack.

        The base of a stage that only builds says nothing sure about what is shipped.
        """
        base = clues.of_image(image)
        axes = ["cuda", "torch", "python"]
        if is_final:
            axes += ["os", "flavor"]
        for axis in axes:
            if value := getattr(base, axis):
                self.needs.statements.append(Statement(axis, value, where, indirect=not is_final))
        if base.family == "pytorch":
            self.needs.statements.append(Statement("build", versions.build_of(str(base.cuda)), where))
        elif base.brings_torch and is_final:
            self.needs.statements.append(Statement("image", image, where))

    def script(self, text: str, variables: dict[str, str], folder: str, where: Where | str) -> None:
        """Records what a shell script installs when it runs in `folder`."""
        self.files.folder = folder
        if self._depth > _MOST_NESTING:
            return
        for command in shell.commands(text, variables):
            self._command(command.words, command.variables, where if callable(where) else lambda _: str(where))

    def _nested(self, text: str, variables: dict[str, str], where: Where | str) -> None:
        folder, self._depth = self.files.folder, self._depth + 1
        self.script(text, variables, folder, where)
        self.files.folder, self._depth = folder, self._depth - 1

    def _command(self, words: Sequence[str], variables: dict[str, str], where: Where) -> None:
        words = shell.unwrapped(words)
        if not words:
            return
        program, rest = posixpath.basename(words[0]), words[1:]
        if program.startswith(("python", "pip", UNKNOWN)) and rest[:1] == ["-m"] and rest[1:]:
            self._python(program, where)
            program, rest = rest[1], rest[2:]
        options, plain = shell.arguments(rest)
        if re.fullmatch(r"pip[\d.]*", program) or (program, plain[:1]) == ("uv", ["pip"]):
            self._python(program, where)
            with self._with_indexes(options, variables, where):
                self._pip(plain[1:] if program == "uv" else plain, options, variables, where)
        elif program in ("uv", "poetry", "pdm") and plain[:1] in (["sync"], ["install"], ["export"]):
            with self._with_indexes(options, {k: v for k, v in variables.items() if k.startswith("UV_")}, where):
                self._project(".", options, where, locked=True)
        elif program in shell.CONDAS and {"install", "create", "update"} & set(plain[:2]):
            specs = plain[2:] if plain[0] == "env" else plain[1:]
            self._conda(specs, options, where)
        elif program in ("apt", "apt-get", "dnf", "yum", "microdnf") and plain[:1] == ["install"]:
            self._system(plain[1:], where)
        elif program in ("cd", "pushd") and plain:
            self.files.folder = posixpath.normpath(posixpath.join(self.files.folder, plain[0]))
        elif (program, plain[:1]) == ("git", ["clone"]):
            self.files.cloned.add(posixpath.basename(plain[-1].rstrip("/")).removesuffix(".git"))
        elif program in ("sh", "bash") and len(rest) > 1 and re.fullmatch(r"-\w*c", rest[-2]):
            self._nested(rest[-1], variables, where)
        elif program in ("sh", "bash", "source", ".") or program.endswith(".sh"):
            name = next((word for word in words if word.endswith(".sh")), None)
            path = self.files.locate(name) if name else None
            if path and path.is_file():
                self._nested(files.text_of(path), variables, files.shown(path))
        if program in ("uv", "pyenv", "virtualenv"):
            chosen = [*options["--python"], *options["-p"], variables.get("UV_PYTHON", "")]
            if plain[:1] == ["python"] or program == "pyenv":
                chosen += plain[1:]
            for text in chosen:
                self._python(text, where)

    @contextmanager
    def _with_indexes(self, options: dict[str, list[str]], variables: dict[str, str], where: Where) -> Iterator[None]:
        """Gives a command's indexes to the packages that it adds inside the block."""
        earlier = {id(package): package for package in self.needs.packages}
        yield
        added = [package for package in self.needs.packages if id(package) not in earlier]
        places = [*self._indexes.entries(options, variables, where)] if added else []
        if all(pin_overrides.follows_torch(needs.name_of(package) or "") for package in added):
            # The cell's axes choose where these come from, so an address that is not known is not missed.
            places = [
                place for place in places if UNKNOWN not in place.text or pin_overrides.is_torch_index(place.text)
            ]
        kept = [package for package in self.needs.packages if id(package) in earlier]
        self.needs.packages = kept + as_one_install([*places, *added])

    def _python(self, text: str, where: Where, indirect: bool = False) -> None:
        """Records the Python version that a word such as `python3.12` names, if it names one."""
        if found := re.fullmatch(r"(?:.*/)?(?:python|pip)?(3\.\d+)(?:\.\d+)?(?:-\w+)?", text):
            self.needs.statements.append(Statement("python", found[1], where(text), indirect))

    def _pip(self, plain: list[str], options: dict[str, list[str]], variables: dict[str, str], where: Where) -> None:
        def given(*names: str) -> Iterator[str]:
            return (value for name in names for value in options[name])

        if plain[:2] == ["config", "set"] and len(plain) == 4:
            self._indexes.configured[plain[2].rpartition(".")[2].replace("_", "-")] = plain[3]
        if plain[:1] == ["uninstall"]:
            self.needs.packages = [p for p in self.needs.packages if needs.name_of(p) not in plain[1:]]
        if plain[:1] not in (["install"], ["sync"], ["wheel"]):
            return
        for backend in (variables.get("UV_TORCH_BACKEND", ""), *given("--torch-backend")):
            if re.fullmatch(r"cu\d{3}", backend):
                self.needs.statements.append(Statement("build", backend, where(backend)))
        # The other words name files for `sync`, and packages otherwise.
        file_names, packages = (plain[1:], []) if plain[0] == "sync" else ([], plain[1:])
        for name in (*given("-r", "--requirement", "--requirements"), *file_names):
            self._file(name, where, extras=options["--extra"])
        for name in given("-c", "--constraint", "--constraints"):
            if path := self.files.locate(name):
                self.needs.packages.append(Package("constraints", str(path), where(name)))
        for text in (*packages, *given("-e", "--editable")):
            self._requirement(text, where)

    def _requirement(self, text: str, where: Where) -> None:
        name, _, extras = text.partition("[")
        if "://" not in text and ("/" in text or text.startswith(".") or text.endswith(".whl")):
            asked = re.findall(r"[\w.-]+", extras)
            if name.endswith(".whl") and (wheel := self.files.locate(name)):
                self.needs.packages.append(Package("wheel", str(wheel), where(text), extras=tuple(asked)))
            elif not self._project(name, {"--extra": asked}, where, locked=False):
                self._unread(text, where, "which is not among the project's files")
            return
        known = re.sub(r"[<>=!~+]*[^<>=!~+]*" + UNKNOWN + ".*", "", text) if "://" not in text else text
        try:
            entry = needs.package(known, where(text), self.files.context) if known and UNKNOWN not in known else None
        except UsageError:
            entry = None
        if known != text or not entry:
            self._unread(text, where, "which is known in full only during the build")
        if not entry:
            return
        name = needs.name_of(entry) or ""
        if name not in _INSTALLERS:
            if entry.text.lower() != name:  # A later pin replaces an earlier one, as it does in the image.
                self.needs.packages = [p for p in self.needs.packages if needs.name_of(p) != name]
            self.needs.packages.append(entry)

    def _unread(self, text: str, where: Where, why: str) -> None:
        self.needs.notes.append(f"{where(text)} installs {text.replace(UNKNOWN, '...')}, {why}")

    def _file(self, name: str, where: Where, extras: Sequence[str] = ()) -> None:
        if written := self.files.written.get(posixpath.basename(name)):
            lines = (re.sub(r"(^|\s)#.*", "", line) for line in written[0].replace("\\\n", " ").splitlines())
            try:
                self.needs.add(needs.of_lines([(line, written[1]) for line in lines], self.files.context / name))
            except UsageError:
                self._unread(name, where, "which is known in full only during the build")
        elif (path := self.files.locate(name)) and path.is_file():
            self.needs.packages.append(listed(path, extras, where(name)))
        else:
            self._unread(name, where, "which is not among the project's files")

    def _project(self, name: str, options: dict[str, list[str]], where: Where, locked: bool) -> bool:
        """Records a project's dependencies, and not the project itself. Tells whether it was found.

        A project that lists them only in a setup.py is recorded whole.
        """
        folder = next(iter((*options.get("--project", ()), *options.get("--directory", ()))), name)
        manifest = self.files.locate(f"{folder}/pyproject.toml")
        if not manifest or not has_dependencies(manifest):
            setup, asked = self.files.locate(f"{folder}/setup.py"), tuple(options.get("--extra", ()))
            if setup:
                self.needs.packages.append(Package("project", str(setup.parent), where(name), extras=asked))
            return bool(setup or manifest)
        flags = ("--extra", "--extras", "-E", "--group", "--with")
        wanted = {
            word for flag in flags for text in options.get(flag, ()) for word in re.split(r"[\s,]+", text.lower())
        }
        with dependencies.well_formed(manifest):
            project = Pyproject(manifest)
        if "--all-extras" in options:
            wanted |= set(project.extras)
        extras = [choice for choice in project.choices if choice in {word.replace("_", "-") for word in wanted}]
        self.needs.packages.append(listed((locked and lock_beside(manifest)) or manifest, extras, where(name)))
        return True

    def _conda(self, specs: list[str], options: dict[str, list[str]], where: Where) -> None:
        for name in (*options["-f"], *options["--file"]):
            if name.endswith((".yml", ".yaml")):
                self._file(name, where)
        self.needs.add(conda.of_specs((spec, where(spec)) for spec in specs if UNKNOWN not in spec))

    def _system(self, names: list[str], where: Where) -> None:
        for name in (text.partition("=")[0] for text in names):
            self._python(name, where, indirect=True)
            if toolkit := re.fullmatch(r"cuda-(?:toolkit-|cudart-|runtime-|libraries-)?(\d\d)-(\d)", name):
                self.needs.statements.append(Statement("cuda", f"{toolkit[1]}.{toolkit[2]}", where(name)))
            is_name = re.fullmatch(r"[a-z0-9][\w.+-]*", name, re.I) and not name.endswith((".deb", ".rpm"))
            if self.keeps_system_packages and is_name and not _PART_OF_THE_CELL.fullmatch(name):
                self.system_packages.setdefault(name, where(name))


def listed(path: Path, extras: Sequence[str], where: str) -> Package:
    """Returns a dependency file as a matrix would list it."""
    return Package("requirements", str(path.absolute()) + (f"[{','.join(extras)}]" if extras else ""), where)


def lock_beside(manifest: Path) -> Path | None:
    locks = (manifest.with_name(name) for name in ("uv.lock", "poetry.lock", "pylock.toml"))
    return next((lock for lock in locks if lock.is_file()), None)


def has_dependencies(manifest: Path) -> bool:
    """Tells whether a pyproject.toml has dependencies or extras. Many hold only the settings of tools."""
    with dependencies.well_formed(manifest):
        project = Pyproject(manifest)
        return bool(project.extras or project.read().packages)
