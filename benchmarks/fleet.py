"""How merging and recommending grow with the number of hosts."""

from collections.abc import Iterator

from benchmarks.stage import Stage, median_seconds
from tests.support import builders
from validator.model import Pin, Report, Resolved, Scope
from validator.reports import files


def _report(host: int, own_wheel: bool) -> Report:
    """Ten cells, each with the checks of a real run and a lock of real length."""
    pins = [
        Pin(name=f"wheel{n}", version="1", url=f"https://example.org/{n}.whl", sha256=f"{n:064}") for n in range(30)
    ]
    if own_wheel:
        pins.append(Pin(name="mine", version="1", url="file:///mine.whl", sha256=f"{host + 100:064}"))
    resolved, checks = Resolved(image="cuda:13", digest="sha256:1", lock=pins), builders.real_runs()[0]
    cells = [
        builders.cell(axes={"cudnn": f"9.{n}"}, resolved=resolved, checks=checks, scope="s") for n in range(20, 30)
    ]
    scope = Scope(id="s", cells=[cell.id for cell in cells])
    return builders.report(*cells, on=builders.host(f"node{host}"), scopes=[scope])


def measure(stage: Stage) -> Iterator[str]:
    for own_wheel, fleet in ((False, "alike hosts"), (True, "hosts that each built a wheel of their own")):
        paths = [stage.folder / f"host{host}.json" for host in range(200)]
        for host, path in enumerate(paths):
            files.save(_report(host, own_wheel), path)
        for command in ("report", "recommend"):
            few, many = (
                median_seconds(lambda: stage.cli(command, *paths[:count], may_fail=own_wheel), 3)  # noqa: B023
                for count in (20, 200)
            )
            yield f"{command}, {fleet}: 20 in {few:.2f} s, 200 in {many:.2f} s, {many / few:.1f} times as long"
