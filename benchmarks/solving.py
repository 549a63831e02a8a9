"""python -m benchmarks.solving [NUMBER...] [--load]: solve, uv and rigsolve on the questions in questions.txt.

Each tool's answer is judged by `audit`. With --load, solve's answer is also installed and loaded, without a GPU.
rigsolve is asked if it is on PATH.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from validator import api
from validator.backends.interface import BackendOptions
from validator.commands import solve
from validator.commands.hosts import HostChoice
from validator.matrix.model import Site
from validator.model import standing
from validator.resolving.resolver import Resolver
from validator.resolving.user_packages import UserPackages
from validator.running.options import RunOptions
from validator.solving.answers import Solution
from validator.sources import site_settings
from validator.util.errors import CellProblem
from validator.util.tasks import Silence

Hosts = dict[str, Sequence[str]]


def audited(requirements: Sequence[str], hosts: Hosts) -> str:
    """Returns the worst verdict of what uv resolves these requirements to."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "requirements.txt").write_text("\n".join(requirements))
        try:
            report = api.audit(Path(folder, "requirements.txt"), gpu=hosts["gpu"], driver=hosts["driver"])
        except (CellProblem, api.ValidatorError) as problem:
            return "fail" if getattr(problem, "verdict", None) == "fail" else "unjudged"
    return str(min((cell.verdict for cell in report.cells), key=standing))


def next_newer(solution: Solution, requirements: Sequence[str], hosts: Hosts) -> list[str]:
    """Returns the verdict on the next newer release of each package that was held back."""
    resolver, found = Resolver(site_settings.prepare(Site()), "x86_64"), []
    for held in solution.held_back:
        offered = {file.version for file in resolver.files_of(held.package, UserPackages()) if not file.yanked}
        newer = min(v for v in offered if v > Version(solution.pins[held.package]) and not v.is_prerelease)
        found.append(f"{held.package} {newer}: {audited([*requirements, f'{held.package}=={newer}'], hosts)}")
    return found


def by_rigsolve(requirements: Sequence[str], hosts: Hosts) -> str:
    """Asks for the first host, which is all that it takes. Builds on PyTorch's index are judged by the tables."""
    target = f"{hosts['gpu'][0]},driver={hosts['driver'][0]}.200,python=3.11,linux"
    command = ["rigsolve", "solve", "--want", *requirements, "--target", target, "--output", "json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return "none"
    steps = {step["package"]: step for step in json.loads(done.stdout)["steps"]}
    if (torch := steps.get("torch")) and torch["cuda_line"]:
        matrix = api.parse_matrix(f"torch: {torch['version']}+cu{torch['cuda_line'].replace('.', '')}\nsuite: quick")
        report = api.plan(matrix, gpu=hosts["gpu"], driver=hosts["driver"], backend="local", offline=True)
        worst = min((cell.verdict for cell in report.cells), key=standing)
        return str(worst) if worst in ("pass", "limited", "fail") else "unjudged"
    return audited([f"{name}=={step['version']}" for name, step in steps.items()], hosts)


def loaded(requirements: Sequence[str], hosts: Hosts) -> str:
    """Installs the answer, and returns the verdict of the checks that need no GPU. `unverified` is the best."""
    options = RunOptions("local", BackendOptions("none"))
    request = solve.Request(HostChoice.of(hosts["driver"], hosts["gpu"], None), verify=options)
    answer = solve.solve(solve.matrix_of(requirements), request, Silence())
    return f"{answer.solutions[0].verified} {answer.solutions[0].install[0]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int)
    parser.add_argument("--load", action="store_true")
    arguments = parser.parse_args()
    lines = [line for line in Path(__file__).with_name("questions.txt").read_text().splitlines() if line[0] != "#"]
    tally: dict[str, Counter[str]] = {tool: Counter() for tool in ("solve", "uv", "rigsolve")}
    for number in arguments.numbers or range(1, len(lines) + 1):
        requirements, described = (part.split() for part in lines[number - 1].split("|"))
        gpus, drivers = zip(*(host.split("@") for host in described), strict=True)
        hosts: Hosts = {"gpu": gpus, "driver": drivers}
        started = time.monotonic()
        answer = api.solve(*requirements, gpu=gpus, driver=drivers)
        seconds, found = time.monotonic() - started, answer.solutions[0] if answer.exit_code == 0 else None
        verdicts = {"solve": found.verdict if found else f"exit {answer.exit_code}", "uv": audited(requirements, hosts)}
        if shutil.which("rigsolve"):
            verdicts["rigsolve"] = by_rigsolve(requirements, hosts)
        for tool, verdict in verdicts.items():
            tally[tool][verdict] += 1
        print(f"{number} {lines[number - 1]}: {verdicts} in {seconds:.0f} s", flush=True)
        if found:
            print("   ", *found.install[:4], "| next newer:", next_newer(found, requirements, hosts), flush=True)
        if found and arguments.load:
            print("    loaded:", loaded(requirements, hosts), flush=True)
    for tool, counts in tally.items():
        print(tool, dict(counts))


if __name__ == "__main__":
    main()
