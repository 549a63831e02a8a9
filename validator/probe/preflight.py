"""Runs a few of the probe's checks on every visible GPU, before a job starts.

It is the entry point of the exported file. Each GPU gets a worker process, so that a crash or a hang is reported too,
and the process that goes on to become the job never loads CUDA. `check_in_this_process` is for a job that has torch.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import os
import signal
import sys
import threading
import time
from dataclasses import dataclass, replace
from typing import Any, Iterator, NoReturn, Sequence

from ..libraries import nvidia
from . import events, resources
from .child import Child, Output, shortened
from .events import Device, Result, Survey
from .plan import Plan

TORCH_CHECKS = ("torch-import", "cudnn-load", "torch-gpu", "conv", "attention", "cudnn-parts")
KERNEL_CHECKS = ("driver", "kernel-cubin")
"""These run in place of the others where there is no torch."""
_WORK = {"torch-gpu": "a kernel", "kernel-cubin": "a kernel", "conv": "a convolution", "attention": "cuDNN attention"}

TIMEOUT = Plan.check_timeout
FAILED, UNKNOWN = 1, 3
_LITTLE_MEMORY = 2 << 30
_LONGEST_QUOTE = 400
_WORKER = "--worker"
_UNANSWERED = "the process that asks the driver for its GPUs crashed or hung."

_FIXES = {
    "no-gpu": "check `nvidia-smi -L` and CUDA_VISIBLE_DEVICES, and that the job asks for a GPU",
    "driver-not-on-library-path": "add that folder to LD_LIBRARY_PATH",
    "gpu-busy-exclusive": "wait for that process, or allow sharing with `nvidia-smi -c DEFAULT`",
    "host-out-of-memory": "give the job more main memory",
    "probe-incomplete": "install torch or NVRTC in this Python, or run the preflight with the job's own Python",
    "check-crashed": "look for Xid lines in dmesg; `validator check` tests this environment more closely",
    "check-timeout": "look for Xid lines in dmesg; if the file system is only slow, raise the timeout",
    "unknown": "`validator check` tests this environment more closely",
}
"""The table's own fixes for these causes speak of cells, logs and flags that a preflight does not have."""


@dataclass(frozen=True)
class Fault:
    """A reason why a GPU cannot be used."""

    gpu: str | None
    """The GPU's number and name, or None if there is no GPU to name."""
    cause: str
    summary: str
    fix: str
    error: str
    """What the failed check said."""
    exit_code: int
    """1 if the software is at fault, and 3 if the host is or if nothing could be tested."""
    stops_the_job: bool = True


@dataclass(frozen=True)
class Outcome:
    """What a preflight found."""

    faults: Sequence[Fault]
    passed: str = ""
    """The line that says what has passed."""

    @property
    def exit_code(self) -> int:
        return min((fault.exit_code for fault in self.faults if fault.stops_the_job), default=0)

    @property
    def text(self) -> str:
        """Returns each distinct fault with the GPUs that have it, and then what has passed if the job may start."""
        alike: dict[tuple[str, str], list[Fault]] = {}
        for fault in self.faults:
            alike.setdefault((fault.cause, fault.summary), []).append(fault)
        lines = []
        for faults in alike.values():
            first, gpus = faults[0], ", ".join(fault.gpu for fault in faults if fault.gpu)
            heading = "preflight failed" if first.stops_the_job else "preflight warning"
            lines.append(f"{heading}{f' on {gpus}' if gpus else ''}: {first.summary} [{first.cause}]")
            lines += [f"  error: {first.error}", f"  fix: {first.fix}"]
        return "\n".join(lines if self.exit_code else [*lines, self.passed])


def check_every_gpu(archive: Sequence[str], timeout: float = TIMEOUT, use_torch: bool = True) -> Outcome:
    """Checks every visible GPU. `archive` is the command that starts the exported file with the job's Python."""
    workers, job, began = _Workers(archive, timeout), "torch" if use_torch else "kernel", time.monotonic()
    # The first GPU needs no name, so its worker imports torch while the driver is being asked.
    with workers.start(job) as first:
        survey = workers.survey()
        if not survey.usable:
            return Outcome([_fault_of_survey(survey)])
        if full := [gpu for gpu in survey.gpus if _is_full(gpu)]:
            return Outcome([_fault_of_memory(gpu) for gpu in full])
        results = workers.on_each(survey.gpus, job, first)
    faults = [
        _fault_of_checks(_label(gpu), [*earlier, workers.with_the_file_named(last)], survey.driver)
        for gpu, (*earlier, last) in zip(survey.gpus, results)
    ]
    models = " and ".join(dict.fromkeys(gpu.name for gpu in survey.gpus))
    count = "1 GPU" if len(survey.gpus) == 1 else f"{len(survey.gpus)} GPUs"
    line = _passed(f"{count} ({models}, driver {survey.driver or 'unknown'})", results, began)
    if use_torch and not _facts(results[0]).get("torch"):
        line += f"; {archive[0]} has no torch, so nothing else was checked"
    return Outcome([fault for fault in faults if fault], line)


class _Workers:
    """Starts the worker processes, and reads what they report."""

    def __init__(self, archive: Sequence[str], timeout: float) -> None:
        self._archive, self._timeout, self._token = archive, timeout, Plan().token
        self._about_files: dict[str, Result] = {}

    def start(self, job: str, gpu: Device | None = None) -> Child:
        # The references on the CPU are small. A kernel from an earlier run would hide a compiler that no longer works.
        env = {**os.environ, "OMP_NUM_THREADS": "2", "CUDA_CACHE_DISABLE": "1"}
        if gpu:
            env["CUDA_VISIBLE_DEVICES"] = gpu.uuid
        return Child([*self._archive, _WORKER, job, self._token], env)

    def survey(self) -> Survey:
        output, deadline = Output("survey", logged=False), time.monotonic() + self._timeout
        with self.start("survey") as worker, contextlib.suppress(TimeoutError):
            while (line := worker.read_line(deadline)) is not None:
                text, event = events.split(self._token, line)
                if isinstance(event, Survey):
                    return event
                output.add(text)
        return Survey(error=f"{_UNANSWERED} {output.tail()}")

    def on_each(self, gpus: Sequence[Device], job: str, first: Child) -> list[list[Result]]:
        """Returns the results of each GPU. As many are checked at once as the cores and the main memory allow."""
        at_once, results = max(resources.room_for_processes(), 1), []
        for start in range(0, len(gpus), at_once):
            with contextlib.ExitStack() as stack:
                batch = gpus[start : start + at_once]
                workers = [stack.enter_context(first if gpu is gpus[0] else self.start(job, gpu)) for gpu in batch]
                results += [list(self._results(worker)) for worker in workers]
        return results

    def _results(self, worker: Child) -> Iterator[Result]:
        """Yields the worker's results, up to its last check or its first failure."""
        started = ["the start"]
        while True:
            output, deadline = Output("check", logged=False), time.monotonic() + self._timeout
            result = worker.next_result("", self._token, output, deadline, started.append)
            yield replace(result, check=started[-1])
            if result.status == "fail" or result.check in (TORCH_CHECKS[-1], KERNEL_CHECKS[-1]):
                return

    def with_the_file_named(self, result: Result) -> Result:
        """Returns the result, or in place of a failure that names no file, one that names a damaged or missing library.

        A library that is cut short shows only as SIGBUS, and cuDNN does not say which of its parts it lacks.
        """
        if result.facts.get("exit") == -signal.SIGBUS:
            job = "damage"
        elif "SUBLIBRARY_LOADING_FAILED" in result.detail:
            job = "cudnn-parts"
        else:
            return result
        if job not in self._about_files:
            with self.start(job) as worker:
                self._about_files[job] = next(self._results(worker))
        found = self._about_files[job]
        return replace(found, check=result.check) if found.cause else result


def _work(job: str, token: str) -> NoReturn:
    """Does a worker's job, and reports it in events. It is `survey`, `damage`, `torch`, `kernel` or a check's name."""
    import resource  # Unix only, and the controller imports this module anywhere.

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash would dump gigabytes.
    if job == "survey":
        from .driver import survey

        events.emit(token, survey())
    elif job == "damage":
        from ..binaries.scan import scan_environment

        damaged = [f"{binary.path} {binary.damage}" for binary in scan_environment().binaries if binary.damage]
        found = Result(job, "fail", detail="; ".join(damaged), cause="binary-damaged" if damaged else None)
        events.emit(token, found)
    else:
        from .worker import work

        if job == "torch" and not importlib.util.find_spec("torch"):
            job = "kernel"
        names = {"torch": TORCH_CHECKS, "kernel": KERNEL_CHECKS}.get(job, [job])
        work(Plan(gpu=True, nvrtc_sources=("wheel", "system"), token=token), list(names))
    os._exit(0)  # Unloading the CUDA libraries takes time and tests nothing.


def check_in_this_process(devices: Sequence[int], timeout: float = TIMEOUT) -> Outcome:
    """Checks these of torch's devices, one after another, and changes none of torch's settings.

    Each is checked in a new thread, which has none of the caller's modes, such as no_grad or autocast, and its own
    current device and stream.
    """
    faults, every_result, began = [], [], time.monotonic()
    for device in devices:
        results: list[Result] = []
        thread = threading.Thread(target=_check_device, args=(device, results), daemon=True)
        thread.start()
        thread.join(timeout)
        if thread.is_alive():
            results = [Result("the checks", "fail", ended="timeout", detail=f"no result after {timeout:.0f} s")]
        faults.append(_fault_of_checks(f"cuda:{device}", results))
        every_result.append(results)
    line = _passed(", ".join(f"cuda:{device}" for device in devices), every_result, began)
    return Outcome([fault for fault in faults if fault], line)


def _check_device(device: int, results: list[Result]) -> None:
    from .checks import CHECKS
    from .context import Context
    from .worker import run_check

    plan = Plan(gpu=True, keeps_settings=True)
    for name in TORCH_CHECKS:
        context = Context(name, plan, {})
        try:
            if CHECKS[name].uses == "cudnn" and not context.torch.backends.cudnn.enabled:
                continue
            if name == "torch-gpu":
                context.torch.cuda.set_device(device)
            results.append(run_check(CHECKS[name], context, lambda _: None))
        except Exception as error:
            results.append(context.result.fail("exception", f"{type(error).__name__}: {error}"))
        if results[-1].status == "fail":
            return


def _facts(results: Sequence[Result]) -> dict[str, Any]:
    return {name: value for result in results for name, value in result.facts.items()}


def _label(gpu: Device) -> str:
    return f"GPU {gpu.index} ({gpu.name})"


def _passed(gpus: str, results: Sequence[Sequence[Result]], began: float) -> str:
    """Returns the line for a pass. It names only the work that every GPU has done."""
    passed = [{result.check for result in of_gpu if result.status == "pass"} for of_gpu in results]
    *others, last = [words for name, words in _WORK.items() if all(name in names for names in passed)] or ["nothing"]
    work, facts = f"{', '.join(others)} and {last}" if others else last, _facts(results[0])
    stack = f" with torch {facts['torch']}" if "torch" in facts else ""
    stack += f" and cuDNN {facts['cudnn']}" if "cudnn" in facts else ""
    return f"preflight passed in {time.monotonic() - began:.1f} s: {gpus} ran {work}{stack}"


def _is_full(gpu: Device) -> bool:
    """Tells whether other processes hold nearly all of the GPU's memory. The checks need less than any job does."""
    return gpu.free_bytes is not None and gpu.free_bytes < min(_LITTLE_MEMORY, (gpu.memory_bytes or 0) // 10)


def _fault_of_memory(gpu: Device) -> Fault:
    error = f"{(gpu.free_bytes or 0) >> 20} of its {(gpu.memory_bytes or 0) >> 20} MiB are free"
    return _fault(_label(gpu), error, {}, "gpu-out-of-memory")


def _fault_of_survey(survey: Survey) -> Fault:
    values = {"the_driver": f"driver {survey.driver}"} if survey.driver else {}
    error = survey.error or "CUDA lists no GPU"
    if survey.error.startswith(_UNANSWERED):
        return replace(_fault(None, error, values, "unknown"), exit_code=UNKNOWN)
    if survey.driver_off_path:
        return _fault(None, f"the driver is in {survey.driver_off_path}", values, "driver-not-on-library-path")
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        error += f', with CUDA_VISIBLE_DEVICES="{os.environ["CUDA_VISIBLE_DEVICES"]}"'
    return _fault(None, error, values, "no-gpu" if survey.libcuda else "gpu-not-attached", log=survey.error)


def _fault_of_checks(gpu: str, results: Sequence[Result], driver: str | None = None) -> Fault | None:
    """Returns the fault that one GPU's results show, if they show one. Only the last of them can be a failure."""
    last, facts = results[-1], _facts(results)
    if last.check == KERNEL_CHECKS[-1] and last.status == "unsupported":
        fault = _fault(gpu, last.detail, {}, "probe-incomplete")
        return replace(fault, summary="no kernel could be compiled, so the GPU was not tested")
    if last.status != "fail":
        return None
    values: dict[str, str] = {name: facts[name] for name in ("cudnn", "cudnn_compiled") if name in facts}
    versions = {"torch": facts.get("torch"), "cuDNN": facts.get("cudnn"), "driver": driver}
    values.update({f"the_{name.lower()}": f"{name} {version}" for name, version in versions.items() if version})
    if cuda := facts.get("torch_cuda"):
        values["nvrtc_package"] = nvidia.BY_PART["cuda-nvrtc"].wheel(int(cuda.partition(".")[0]))
    error = f"in {last.check}, {last.detail}"
    if last.cause:
        fault = _fault(gpu, error, values, last.cause)
    elif last.facts.get("exit") == -signal.SIGKILL:  # Our own kills are reported as timeouts.
        fault = _fault(gpu, error, values, "host-out-of-memory")
    else:
        otherwise = {"crash": "check-crashed", "timeout": "check-timeout"}.get(last.ended or "", "unknown")
        log = "\n".join([last.output, last.detail, facts.get("nvrtc_trouble") or ""])
        is_crowded = facts.get("free_memory_bytes", _LITTLE_MEMORY) < _LITTLE_MEMORY
        fault = _fault(gpu, error, values, otherwise, log, suspect="gpu-out-of-memory" if is_crowded else "")
    if last.check == "attention" and facts.get("prefers_cudnn_attention") is False and fault.exit_code == FAILED:
        summary = f"{fault.summary}; torch does not use cuDNN attention here unless it is told to"
        return replace(fault, summary=summary, stops_the_job=False)
    return fault


def _fault(
    gpu: str | None, error: str, values: dict[str, str], otherwise: str, log: str = "", suspect: str = ""
) -> Fault:
    """Returns a fault in the words of the table of causes: of the cause that `log` points to, or else of `otherwise`.

    For the cause `suspect`, text that merely allows it is enough.
    """
    from ..causes import CAUSES, Certainty, fill, search  # A preflight that passes never reads the table.

    cause = CAUSES[otherwise]
    summary, fix = cause.summary, cause.fix
    for hit in search.ranked(search.scan([log]), {suspect: Certainty.CERTAIN}):
        if not hit.is_guess and hit.cause.blame != "nobody":
            cause, summary, fix = hit.cause, hit.sign.summary or hit.cause.summary, hit.sign.fix or hit.cause.fix
            break
    fix = _FIXES.get(cause.id) or fill(fix, values)
    quote = shortened(" ".join(error.split()), _LONGEST_QUOTE)
    return Fault(gpu, cause.id, fill(summary, values), fix, quote, UNKNOWN if cause.blames_surroundings else FAILED)


def finish(outcome: Outcome, command: Sequence[str]) -> NoReturn:
    """Prints the outcome, and replaces this process with the command if there is one and it may start."""
    print(outcome.text, file=sys.stderr, flush=True)  # stdout belongs to the command.
    if outcome.exit_code or not command:
        sys.exit(outcome.exit_code)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        print(f"error: cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)  # As a shell does.


def main() -> None:
    if sys.argv[1:2] == [_WORKER]:
        _work(*sys.argv[2:])
    parser = argparse.ArgumentParser(
        usage="%(prog)s [--timeout SECONDS] [--no-torch] [-- COMMAND...]",
        description="Check every visible GPU with this Python, and then start COMMAND.",
    )
    parser.add_argument("--timeout", type=int, default=TIMEOUT, metavar="SECONDS", help="the time for each check")
    parser.add_argument("--no-torch", action="store_true", help="run only the kernel check, even beside a torch")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.timeout < 1:
        parser.error("--timeout must be at least 1")
    # As a container's first process, this one gets no signal that it does not handle. Leaving kills the workers.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    outcome = check_every_gpu([sys.executable, os.path.abspath(sys.argv[0])], options.timeout, not options.no_torch)
    finish(outcome, options.command[1:] if options.command[:1] == ["--"] else options.command)
