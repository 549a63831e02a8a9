"""Tells whether the wheels of an earlier lock are still the ones at their addresses.

The store would go on serving the old wheel, so without this a run would vouch for bytes that nobody can get any more.
"""

from collections.abc import Sequence
from contextlib import suppress

from validator.errors import CellProblem
from validator.resolving.locks import in_parallel, local_path
from validator.resolving.stacks import Resolver, Stack
from validator.results import Pin
from validator.sources.indexes import wheel_at
from validator.tasks import Task


def check(pins: Sequence[Pin], stack: Stack, resolver: Resolver, task: Task) -> list[str]:
    """Raises CellProblem for a wheel that has been replaced. Gives a note if some could not be asked about."""
    channel = "nightly" if ".dev" in stack.torch.label else ""
    indexes = [resolver.indexes.sources.index, resolver.indexes.torch_index(stack.torch.build, channel)]

    def problem_with(pin: Pin) -> CellProblem | None:
        for index in filter(None, indexes):
            with suppress(CellProblem):
                if resolver.indexes.lists_hash(index, pin.name, str(pin.sha256)):
                    return None
        try:
            same = _is_the_same(pin, resolver, task)
        except CellProblem as problem:
            if problem.cause != "download-corrupt":
                return problem
            same = False
        if same:
            return None
        fix = "put the earlier wheel back, or run without --locked to test the new one"
        raise CellProblem("wheel-not-found", f"{pin.url} has been replaced by another wheel since the report", fix)

    remote = [pin for pin in pins if pin.sha256 and not local_path(pin)]
    problems = [problem for problem in in_parallel(problem_with, remote) if problem]
    return [f"not every locked wheel could be compared with its source: {problems[0].summary}"] if problems else []


def _is_the_same(pin: Pin, resolver: Resolver, task: Task) -> bool:
    files, wheel = resolver.locker.files, wheel_at(pin.url)
    if not wheel:
        return True
    if pin.size and files.size(wheel) not in (None, pin.size):
        return False
    return files.sha256(wheel, task) == pin.sha256
