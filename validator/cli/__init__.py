"""The command line. Each command parses, calls and prints, and imports what it needs late so that `--help` is quick."""

import atexit
import gc
import signal
import sys

import typer

from validator import __version__
from validator.cli import auditing, choosing, diagnose, maintain, matrices, reporting, shipping, streams
from validator.cli.help_pages import GroupedByJob, PlainHelp
from validator.util.errors import CellProblem, Exit, ValidatorError
from validator.util.redact import redact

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
for module in (matrices, choosing, auditing, shipping, reporting, diagnose, maintain):
    for name, command in module.COMMANDS.items():
        app.command(name, cls=PlainHelp)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        streams.to_stdout(f"validator {__version__}\n")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Show the version."),
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # Imports and records make many objects and little garbage, so collecting only slows them.
    atexit.register(gc.freeze)  # Otherwise Python collects every module and record on its way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup asks to go on.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="validator")
    except ValidatorError as error:
        streams.to_stderr(f"error: {redact(str(error))}")
        sys.exit(error.exit_code)
    except CellProblem as problem:  # From a command that works on one cell, outside a run
        from validator.judging.causes import describe
        from validator.judging.facts import Facts

        found = describe(problem.cause, Facts(), problem.summary, problem.fix)
        streams.to_stderr(redact(f"error: {found.summary} [{found.id}]\n  fix: {found.fix}"))
        sys.exit(Exit.FAILED if problem.verdict == "fail" else Exit.UNKNOWN)
    except Exception:
        import traceback

        # Python's own exit status, 1, would read as a failed cell.
        streams.to_stderr(f"{redact(traceback.format_exc())}error: this is a bug in validator")
        sys.exit(Exit.UNKNOWN)
