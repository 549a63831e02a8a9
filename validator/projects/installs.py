"""Works out what the commands in a Dockerfile or a workflow install: with pip, uv, Poetry, pixi, conda and apt.

For that it follows which of the project's files were copied where, and which indexes each command is given.
A step that installs something in any other way gets a note.
"""

import configparser
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

from validator.matrix.model import Package, as_one_install
from validator.projects import clues, conda, dependencies, files, needs, shell
from validator.projects.needs import Needs, Statement
from validator.projects.pyprojects import Pyproject
from validator.projects.shell import UNKNOWN
from validator.resolving import pin_overrides
from validator.sources.site_settings import pip_install_settings
from validator.util import versions
from validator.util.errors import UsageError
from validator.util.wording import brief, shortened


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
        self.downloads: dict[str, str] = {}
        """The addresses of the files that the build downloads, by name."""
        self._copies: list[tuple[str, Path]] = []

    def copy(self, source: str, target: str, into_folder: bool) -> None:
        if "://" in source:
            name = posixpath.basename(source.partition("?")[0] if into_folder else target)
            self.downloads[unquote(name)] = source
            return
        pattern = posixpath.normpath(source.lstrip("/") or ".")
        is_pattern = re.search(r"[*?\[]", pattern) and "**" not in pattern
        paths = self.context.glob(pattern) if is_pattern else [self.context / pattern]
        for path in paths:
            inside = posixpath.join(target, path.name) if os.path.isfile(path) and into_folder else target
            self._copies.append((posixpath.normpath(inside), path))

    def clone(self, url: str, folder: str | None) -> None:
        """Records a `git clone`. A repository with the name of the project's folder is the project itself."""
        name = posixpath.basename(url.rstrip("/")).removesuffix(".git")
        if name.lower() == self.context.resolve().name.lower():
            self.copy(".", posixpath.join(self.folder, folder or name), into_folder=False)
        else:
            self.cloned.add(posixpath.basename((folder or name).rstrip("/")))

    def locate(self, name: str, guess: bool = True) -> Path | None:
        """Returns the project's file behind a path in the build, or None.

        Where no COPY explains the name, a `guess` goes by the end of its path. A subfolder's project is never taken
        for the one at the top.
        """
        inside = posixpath.normpath(posixpath.join(self.folder, name))
        parts = inside.strip("/").split("/")
        candidates = [
            path / posixpath.relpath(inside, target)
            for target, path in reversed(self._copies)
            if f"{inside}/".startswith(target.rstrip("/") + "/")
        ]
        if guess and not self.cloned & set(parts):
            is_a_subproject = re.fullmatch(r"\w.*/(pyproject\.toml|setup\.py)", posixpath.normpath(name))
            starts = range(len(parts) - 1 if is_a_subproject else len(parts))
            candidates += [self.context.joinpath(*parts[start:]) for start in starts]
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
_PART_OF_THE_CELL = re.compile(r"(lib)?python.*|pipx?|virtualenv|cuda-.*|software-properties-common|ca-certificates")
_NVIDIAS = re.compile(
    r"cuda|cudnn.*|lib(cudnn|cublas|cufft|curand|cusolver|cusparse|nccl|nv|npp).*|(lib)?nvidia.*|tensorrt.*"
)
_OTHER_TOOLS = re.compile(
    r"npm|npx|yarn|pnpm|bun|nvm|corepack|git|playwright|pre-commit|cargo|rustup|go|pyenv|pipx|echo|printf|dnf|yum|mkdir"
    r"|(add-)?apt.*|update-alternatives|rm|cp|mv|chmod|cd"
)
"""Programs whose `install` or `add` has no bearing on a cell."""
_TOOL_SCRIPT = re.compile(
    r"(?i)conda|forge|mamba|activate|profile|bashrc|/env$|rustup|node|nvm|astral|poetry|pixi|pyenv"
)
"""In the name of a script that only sets a tool up."""
_CONDA_INSTALLER = re.compile(r"(?i)(miniconda|anaconda|miniforge|mambaforge)[^/]*\.sh$")
_BARE_SYSTEMS = re.compile(r"scratch|ubuntu|debian|python|alpine|fedora|centos|(rocky|alma|amazon|arch)linux|node")
_MOST_NESTING = 3
_ELSEWHERE = "which is not among the project's files"
_UNTIL_THE_BUILD = "which is known in full only during the build"
_ADD_IT = "add what the cells need of it to the matrix"

Where = Callable[[str], str]
"""Gives the file and the line on which a word stands."""


class Installs:
    """Collects what a build's base images and commands install.

    `needs.packages` has them as a matrix would list them, with dependency files by their path.
    """

    def __init__(self, context: Path) -> None:
        self.needs = Needs()
        self.is_shipped = True
        """The commands that come now run in the final image, and not in a stage that only builds."""
        self.files = CopiedFiles(context)
        self._indexes, self._depth = IndexSettings(self.files), 0

    def base(self, image: str, where: str) -> None:
        """Records what a base image's name says about the stack.

        The base of a stage that only builds says nothing sure about what is shipped.
        """
        base = clues.of_image(image)
        for axis in ("cuda", "torch", "python", "os", "flavor") if self.is_shipped else ("cuda", "torch", "python"):
            if value := getattr(base, axis):
                self.needs.statements.append(Statement(axis, value, where, indirect=not self.is_shipped))
        if base.usual_python and self.is_shipped:
            self.needs.statements.append(Statement("base python", base.usual_python, where))
        if base.family == "pytorch":
            self.needs.statements.append(Statement("build", versions.build_of(str(base.cuda)), where))
        elif base.brings_torch and self.is_shipped:
            self.needs.statements.append(Statement("image", image, where))
        elif base.family == "other" and image and not _BARE_SYSTEMS.fullmatch(base.repository) and self.is_shipped:
            self.needs.notes.append(f"{where} stands on {image}, which was not read; `validator audit` lists its stack")

    def script(self, text: str, variables: dict[str, str], folder: str, where: Where | str) -> None:
        """Records what a shell script installs when it runs in `folder`."""
        self.files.folder = folder
        for command in shell.commands(text, variables):
            if words := shell.unwrapped(command.words):
                self._command(words, command.variables, where if callable(where) else lambda _: str(where))

    def _nested(self, text: str, variables: dict[str, str], where: Where | str) -> None:
        folder, self._depth = self.files.folder, self._depth + 1
        self.script(text, variables, folder, where)
        self.files.folder, self._depth = folder, self._depth - 1

    def _command(self, words: list[str], variables: dict[str, str], where: Where) -> None:
        program, rest = posixpath.basename(words[0]), words[1:]
        is_python = program.startswith(("python", "pip", UNKNOWN))
        if is_python and "-m" in rest[:2] and rest[-1] != "-m":
            self._python(program, where)
            program, *rest = rest[rest.index("-m") + 1 :]
        options, plain = shell.arguments(rest)
        verb = plain[0] if plain else ""
        if re.fullmatch(r"pip[\d.]*|mim", program) or (program, verb) == ("uv", "pip"):
            self._python(program, where)
            with self._with_indexes(options, variables, where):
                self._pip(plain[1:] if program == "uv" else plain, options, variables, where)
        elif program in ("uv", "poetry", "pdm", "pixi") and verb in ("sync", "install", "export"):
            with self._with_indexes(options, {k: v for k, v in variables.items() if k.startswith("UV_")}, where):
                self._project(".", options, where, program)
            if any(UNKNOWN in word for word in plain):
                self._unknown_extras(program, where)
        elif program in shell.CONDAS and {"install", "create", "update"} & set(plain[:2]):
            self._conda(plain[2:] if verb == "env" else plain[1:], options, where)
        elif program in ("apt", "apt-get", "dnf", "yum", "microdnf") and verb == "install":
            self._system(plain[1:], where, is_debians=program.startswith("apt"))
        elif program in ("cd", "pushd") and plain:
            self.files.folder = posixpath.normpath(posixpath.join(self.files.folder, verb))
        elif program in ("git", "curl", "wget"):
            self._download(rest)
        elif program in ("sh", "bash", "source", ".") or program.endswith(".sh"):
            self._shell(words, variables, where)
        elif is_python and verb.endswith("setup.py") and {"install", "develop", "bdist_wheel"} & set(plain):
            self._project(posixpath.dirname(verb) or ".", {}, where)
        elif _installs_something(program, plain):
            self._not_followed(words, where)
        if program in ("uv", "pyenv", "virtualenv"):
            chosen = [*options["--python"], *options["-p"], variables.get("UV_PYTHON", "")]
            if verb == "python" or program == "pyenv":
                chosen += plain[1:]
            for text in chosen:
                self._python(text, where)

    def _download(self, words: list[str]) -> None:
        """Records what a `git clone`, a `curl` or a `wget` with these arguments fetches."""
        for word, following in zip(words, [*words[1:], "-"], strict=True):
            if words[0] == "clone" and re.search("://|@", word):
                self.files.clone(word, None if following.startswith("-") else following)
            elif "://" in word:
                renamed = [name for flag, name in pairwise(words) if re.fullmatch(r"-\w*[oO]|--output.*", flag)]
                self.files.copy(word, renamed[0] if renamed else "", into_folder=renamed in ([], [word], ["-"]))

    def _shell(self, words: list[str], variables: dict[str, str], where: Where) -> None:
        """Follows a command that runs a script: its own text, one of the project's files, or a download."""
        if len(words) > 2 and re.fullmatch(r"-\w*c", words[-2]):
            return self._nested(words[-1], variables, where)
        named = [word for word in words if word.endswith(".sh")] or shell.arguments(words[1:])[1]
        name = next(iter(named or [*self.files.downloads.values()][-1:]), "")  # As in `curl URL | sh`.
        path = self.files.locate(name) if name else None
        if self.is_shipped and _CONDA_INSTALLER.search(self.files.downloads.get(posixpath.basename(name), name)):
            self.needs.statements.append(Statement("base python", "", where(name)))
        if path and path.is_file() and self._depth < _MOST_NESTING:
            given = words[words.index(name) + 1 :] if name in words else []
            numbered = {str(number): word for number, word in enumerate(given, 1)}
            self._nested(files.text_of(path), variables | numbered, files.shown(path))
        elif not _TOOL_SCRIPT.search(self.files.downloads.get(posixpath.basename(name), name)):
            self._not_followed(words if named else [*words, name], where)

    def _not_followed(self, words: Sequence[str], where: Where) -> None:
        command = shortened(" ".join(words).replace(UNKNOWN, "..."), 100)
        self.needs.notes.append(f"{where(words[0])} runs `{command}`, which was not followed; {_ADD_IT}")

    def _unknown_extras(self, tool: str, where: Where) -> None:
        self.needs.notes.append(
            f"{where(tool)} gives {tool} options that only the build can tell; "
            "if they choose extras, name those in the matrix, as in `-r pyproject.toml[NAME]`"
        )

    @contextmanager
    def _with_indexes(self, options: dict[str, list[str]], variables: dict[str, str], where: Where) -> Iterator[None]:
        """Gives a command's indexes to the packages that it adds inside the block."""
        earlier = {id(package): package for package in self.needs.packages}
        yield
        added = [package for package in self.needs.packages if id(package) not in earlier]
        places = [*self._indexes.entries(options, variables, where)] if added else []
        unknown = [place.text for place in places if UNKNOWN in place.text]
        backends = [variables.get("UV_TORCH_BACKEND", ""), *options.get("--torch-backend", ())]
        is_for_torch = "torch" in map(needs.name_of, added) or any(map(pin_overrides.is_torch_index, unknown))
        if (unknown and is_for_torch) or (added and re.search(f"auto|{UNKNOWN}", "".join(backends))):
            self.needs.notes.append(
                f"{added[0].where} takes a build of torch that only the install can tell; "
                "write yours in the first cell, as in `torch: 2.8.0+cu126`"
            )
        if all(pin_overrides.follows_torch(needs.name_of(package) or "") for package in added):
            # The cell's axes choose where these come from, so an address that is not known is not missed.
            places = [
                place for place in places if UNKNOWN not in place.text or pin_overrides.is_torch_index(place.text)
            ]
        if options.keys() & {"--no-deps", "--no-dependencies"} or variables.get("PIP_NO_DEPS"):
            added = [p if p.kind == "constraints" else replace(p, no_deps=True) for p in added]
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
        file_names += given("-r", "--requirement", "--requirements")
        packages += [text if re.search(r"^\.|/", text) else f"./{text}" for text in given("-e", "--editable")]
        if not (file_names or packages):  # As with xargs.
            self._not_followed(["pip", *plain], where)
        for name in file_names:
            self._file(name, where, extras=options["--extra"])
        for name in given("-c", "--constraint", "--constraints"):
            if path := self.files.locate(name):
                self.needs.packages.append(Package("constraints", str(path), where(name)))
            else:
                self._unread(name, where, _ELSEWHERE)
        for text in packages:
            self._requirement(self.files.downloads.get(posixpath.basename(text), text), options, where)

    def _requirement(self, text: str, options: dict[str, list[str]], where: Where) -> None:
        name, _, extras = text.partition("[")
        if "://" not in text and ("/" in text or text.startswith(".") or text.endswith(".whl")):
            asked = re.findall(rf"[\w.{UNKNOWN}-]+", extras)
            if name.endswith(".whl") and (wheel := self.files.locate(name)):
                self.needs.packages.append(Package("wheel", str(wheel), where(text), extras=tuple(asked)))
            else:
                self._project(name, {**options, "--extra": asked}, where)
            return
        known = re.sub(r"[<>=!~+]*[^<>=!~+]*" + UNKNOWN + ".*", "", text) if "://" not in text else text
        try:
            entry = needs.package(known, where(text), self.files.context) if known and UNKNOWN not in known else None
        except UsageError:
            entry = None
        if known != text or not entry:
            self._unread(text, where, _UNTIL_THE_BUILD)
        if not entry:
            return
        name = needs.name_of(entry) or ""
        if name not in _INSTALLERS:
            if entry.text.lower() != name:  # A later pin replaces an earlier one, as it does in the image.
                replaced = [p for p in self.needs.packages if needs.name_of(p) == name]
                self.needs.packages = [p for p in self.needs.packages if p not in replaced]
                if name == "torch":  # The two may stand in branches of which only one is taken.
                    self.needs.statements += [s for s in clues.statements(replaced) if s.about in ("torch", "build")]
            self.needs.packages.append(entry)

    def _unread(self, text: str, where: Where, why: str) -> None:
        self.needs.notes.append(f"{where(text)} installs {text.replace(UNKNOWN, '...')}, {why}; {_ADD_IT}")

    def _file(self, name: str, where: Where, extras: Sequence[str] = ()) -> None:
        if written := self.files.written.get(posixpath.basename(name)):
            lines = (re.sub(r"(^|\s)#.*", "", line) for line in written[0].replace("\\\n", " ").splitlines())
            try:
                self.needs.add(needs.of_lines([(line, written[1]) for line in lines], self.files.context / name))
            except UsageError:
                self._unread(name, where, _UNTIL_THE_BUILD)
        elif (path := self.files.locate(name)) and path.is_file():
            self.needs.packages.append(dependencies.joined(path, extras, where(name)))
        else:
            self._unread(name, where, _ELSEWHERE)

    def _project(self, name: str, options: dict[str, list[str]], where: Where, tool: str = "pip") -> None:
        """Records a project's dependencies, and not the project itself. Every tool but pip goes by its lock.

        A project that lists them only in a setup.py is recorded whole.
        """
        folder = next(iter((*options.get("--project", ()), *options.get("--directory", ()))), name)
        manifest = self.files.locate(f"{folder}/pixi.toml") if tool == "pixi" else None
        manifest = manifest or self.files.locate(f"{folder}/pyproject.toml")
        flags = ("--extra", "--extras", "-E", "--group", "--with", "-e", "--environment")
        given = " ".join(text for flag in flags for text in options.get(flag, ()))
        if UNKNOWN in given:
            self._unknown_extras(tool, where)
        wanted = re.split(r"[\s,]+", given.lower().replace("_", "-"))
        setup = self.files.locate(f"{folder}/setup.py")
        project = Pyproject(manifest) if manifest and dependencies.has_any(manifest) else None
        if manifest and project and not (setup and any(wanted) and "optional-dependencies" in project.dynamic):
            wanted += project.extras if "--all-extras" in options else []
            unwanted = options.get("--no-extra", ())
            extras = [choice for choice in project.choices if choice in wanted and choice not in unwanted]
            locks = (manifest.with_name(name) for name in ("uv.lock", "poetry.lock", "pylock.toml"))
            path = next((lock for lock in locks if tool not in ("pip", "pixi") and lock.is_file()), manifest)
            if "--no-deps" not in options:
                self.needs.packages.append(dependencies.joined(path, extras, where(name)))
        elif setup:
            asked = tuple(extra for extra in options.get("--extra", ()) if UNKNOWN not in extra)
            self.needs.packages.append(Package("project", str(setup.parent), where(name), extras=asked))
        elif manifest:
            self.needs.notes += Pyproject(manifest).read().notes
        else:
            self._unread(name if name != "." else self.files.folder, where, _ELSEWHERE)

    def _conda(self, specs: list[str], options: dict[str, list[str]], where: Where) -> None:
        for name in (*options["-f"], *options["--file"]):
            if name.endswith((".yml", ".yaml")):
                self._file(name, where)
            elif name:
                self._not_followed(["conda", "--file", name], where)
        for spec in (spec for spec in specs if UNKNOWN in spec):
            self._unread(spec, where, _UNTIL_THE_BUILD)
        self.needs.add(conda.of_specs((spec, where(spec)) for spec in specs if UNKNOWN not in spec))

    def _system(self, words: list[str], where: Where, is_debians: bool) -> None:
        """Records the system's packages. Those that a cell's Ubuntu cannot be asked for are named in a note."""
        left_out = [] if words else ["..."]
        for name in (word.partition("=")[0] for word in words):
            self._python(name, where, indirect=True)
            if toolkit := re.fullmatch(r"cuda-(?:toolkit-|cudart-|runtime-|libraries-)?(\d\d)-(\d)", name):
                self.needs.statements.append(Statement("cuda", f"{toolkit[1]}.{toolkit[2]}", where(name)))
            if _PART_OF_THE_CELL.fullmatch(name) or not self.is_shipped:
                continue
            is_name = re.fullmatch(r"[a-z0-9][\w.+-]*", name, re.I) and not name.endswith(".deb")
            if is_debians and is_name and not _NVIDIAS.fullmatch(name):
                self.needs.system_packages.setdefault(name, where(name))
            else:
                left_out.append(name.replace(UNKNOWN, "$(...)"))
        if left_out and self.is_shipped:
            self.needs.notes.append(
                f"{where('install')} installs system packages that the cells lack: {brief(left_out, 8)}; "
                "list those that they need under system_packages, by their names on the cells' system"
            )


def _installs_something(program: str, words: list[str]) -> bool:
    """Tells whether a command that is not understood here looks like an install step."""
    verb = words[0] if words else ""
    if program.startswith(("python", UNKNOWN)):
        return bool(re.search(r"(install|setup|bootstrap|requirements|prepare)\w*\.py$", verb))
    is_a_package_file = program in ("dpkg", "rpm") and not re.search("keyring|repo", " ".join(words))
    return bool(words) and not _OTHER_TOOLS.fullmatch(program) and (is_a_package_file or verb in ("install", "add"))
