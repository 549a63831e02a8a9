"""The command line. Each command parses, calls and prints, and imports what only it needs when it is called."""

import atexit
import ctypes
import gc
import platform
import re
import signal
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from validator import __version__
from validator.cli import choosing, diagnose, flags, output, reporting, running
from validator.util.errors import CellProblem, Exit, ValidatorError, is_disk_full

JOBS = {
    "Test an image, an environment or a matrix": ("run", "check", "audit"),
    "Guard a job": ("preflight",),
    "Choose a base image and ship it": ("solve", "init", "list", "plan", "recommend", "build"),
    "Gate a release": ("report", "diff", "schema"),
    "Find out what is wrong": ("doctor", "explain", "bisect", "shell"),
    "Get the disk back": ("clean",),
}

FLAG_TOPICS = {
    "Everyday flags": "--axis --good --bad --gpu --driver --cuda --cudnn --torch --versions --packages --image "
    "--only --suite --backend --details --format --out",
    "Other cells, and your own Dockerfile": "--python --job --dockerfile --target --build-arg --secret",
    "What to check": "--require --ignore --sweep --seed --finding --speed --timeout",
    "Where cells run": "--gpus --allow-no-gpu --jobs --set --pull --offline --arch --attach --every-node",
    "Long runs": "--resume --rerun-failed --locked --shard --fail-fast --skip-predicted-failures",
    "Gating a release": "--gate --strict --baseline --max-drift --save",
    "Slurm": "--slurm --partition --gpu-type --account --srun-option",
    "Kubernetes": "--registry --context --namespace --selector --toleration --resource --runtime-class --pull-secret",
}
"""The headings in the help of a command that has more flags than `MOST_UNDER_ONE_HEADING`."""
MOST_UNDER_ONE_HEADING = 20
_M_ARENA_MAX = -8
"""The number by which glibc's `mallopt` knows its limit on heaps."""


class GroupedByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Lists the commands by job. Each summary is whole, where Typer would cut it to one line."""
        width = max(map(len, self.commands))
        for job, names in JOBS.items():
            rows = [(name.ljust(width), self.commands[name].help or "") for name in names if name in self.commands]
            with formatter.section(job):
                formatter.write_dl([(name, " ".join(text.partition("\n\n")[0].split())) for name, text in rows])


class PlainHelp(TyperCommand):
    """A command whose help sorts a long list of flags by topic.

    It leaves out Python's types, such as `<list[path]>`, which Typer shows.
    """

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(p.metavar) for p in self.params if p.param_type_name == "argument")]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", *FLAG_TOPICS, "Options")}
        for parameter in sorted(self.get_params(ctx), key=self._position):
            if record := parameter.get_help_record(ctx):
                name, text = _plain(parameter.param_type_name, record[0]), record[1].removesuffix("  [x>=1]")
                sections[self._heading(parameter)].append((name, text))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _position(self, parameter: Any) -> int:
        """Returns a flag's place under its topic. Other parameters keep the order in which they are declared."""
        names = FLAG_TOPICS.get(self._heading(parameter), "").split()
        return names.index(parameter.opts[0]) if names else 0

    def _heading(self, parameter: Any) -> str:
        if parameter.param_type_name == "argument":
            return "Arguments"
        topics = FLAG_TOPICS if len(self.params) > MOST_UNDER_ONE_HEADING else {}
        return next((title for title, flags in topics.items() if parameter.opts[0] in flags.split()), "Options")


def _plain(kind: str, name: str) -> str:
    return re.sub(r" <.*>$", "", name) if kind == "argument" else re.sub(r"<list\[(.*)\]>", r"<\1>", name)


app = typer.Typer(
    help="Find out which CUDA, cuDNN and torch combinations really work on this driver and GPU.\n\n"
    "A matrix names the combinations to test, and each one is called a cell. For a first run, try "
    "`validator run --cuda 13.0 --torch 2.11` or `validator run --image YOUR_IMAGE`.",
    no_args_is_help=True,
    cls=GroupedByJob,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for module in (running, choosing, reporting, diagnose):
    for name, command in module.COMMANDS.items():
        app.command(name, cls=PlainHelp)(flags.spread(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        output.emit(f"validator {__version__}\n")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Show the version."),
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # Imports and records make many objects and little garbage, so collecting only slows them.
    atexit.register(gc.freeze)  # Otherwise Python collects every module and record on its way out.
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)  # With a heap for each thread, `solve` needs a third more memory.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup asks to go on.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    # Typer would build the flags of every command, which takes longer than many a command's work.
    if named := [command for command in app.registered_commands if [command.name] == sys.argv[1:2]]:
        app.registered_commands = named
    try:
        app(prog_name="validator")
    except ValidatorError as error:
        output.say(f"error: {error}")
        sys.exit(error.exit_code)
    except CellProblem as problem:  # From a command that works on one cell, outside a run
        from validator.judging.causes import describe
        from validator.judging.facts import Facts

        found = describe(problem.cause, Facts(), problem.summary, problem.fix)
        output.say(f"error: {found.summary} [{found.id}]\n  fix: {found.fix}")
        sys.exit(Exit.FAILED if problem.verdict == "fail" else Exit.UNKNOWN)
    except Exception as error:
        import traceback

        if is_disk_full(error):
            output.say(f"error: the disk is full: {error}\n  fix: free some space, as `validator clean` does")
        else:
            output.say(f"{traceback.format_exc()}error: this is a bug in validator")
        sys.exit(Exit.UNKNOWN)  # Python's own exit status, 1, would read as a failed cell.
