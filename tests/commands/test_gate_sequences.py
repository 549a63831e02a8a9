"""Seeded sequences of runs, shards, interruptions, locks, edits and merges. While a cell fails, no gate opens.

The commands are the real ones. Only the backend is replaced, so that a step takes milliseconds.
"""

import os
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import typer
import yaml

from tests.support import fakes
from validator.backends.interface import Base
from validator.backends.machine import Machine
from validator.cli import app
from validator.judging.evidence import Transcript
from validator.model import Host
from validator.probe import events
from validator.reports import files, gates, merge
from validator.resolving.locks import Platform
from validator.running import runner
from validator.store.client import Inventory
from validator.util.errors import CellProblem, ValidatorError

SEEDS = int(os.environ.get("VALIDATOR_TEST_SEQUENCES", "25"))
CASES = [*range(10), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(10, SEEDS))]
COMMAND = typer.main.get_command(app)  # Building it takes longer than a step.
IMAGES = ["a", "b", "c", "d", "e"]
FINE_PACKAGES = ["fine", "bundle", 'broken ; sys_platform == "win32"']
BROKEN_PACKAGES = ["broken", "dist/broken-*.whl", 'broken ; sys_platform == "linux"', "bundle[all]"]
FOLDERS = ["one", "two", "three"]


class Backend:
    """An image fails if it is named `broken`, or if the user's check names it. `broken-too` ends in an error.

    A built cell fails if it has the package `broken`.
    """

    name, has_images, schedules_probes, store_path = "docker", True, False, "/store"
    machine = Machine(Host(id="node", arch=fakes.ARCH))

    def __init__(self):
        self.probes_until_ctrl_c, self.registry_is_down, self.installed = None, False, {}

    def open(self):
        return self.machine

    def prove_gpus(self, base, task):
        return self.machine

    def existing(self, image, task):
        if self.registry_is_down:
            raise CellProblem("registry-unreachable", "no answer")
        name = image.partition("@")[0]
        return Base(name, image=name, digest=f"sha256:{name}", pinned=f"{name}@sha256:{name}")

    def expected_platform(self, stack):
        return Platform("3.12", fakes.ARCH, "2.39")

    def inventory(self, wanted=()):
        return Inventory()

    def base(self, stack, task):
        return replace(self.existing("base", task), platform=self.expected_platform(stack), python="python 3.12")

    def install(self, base, environments, task):
        self.installed |= {f"{each.path('/store')}/bin/python": each.pins for each in environments}

    def probe(self, base, plan, devices, task):
        if self.probes_until_ctrl_c is not None:
            self.probes_until_ctrl_c -= 1
            if self.probes_until_ctrl_c < 0:
                raise KeyboardInterrupt
        results = [events.Result(name, "not-run", detail=events.NEEDS_A_GPU) for name in plan.checks]
        folder = plan.pythons.get("torch", "").removesuffix("/bin/python")
        mapped = [f"{folder}/lib/{name}" for name in ("libcudnn.so.9", "libtorch_cuda.so")] if folder else []
        facts = {"cudnn": "9.24.0", "torch": "2.14.1+cu130"}
        results[plan.checks.index("torch-import")] = events.Result(
            "torch-import", "pass", facts=facts, libraries=mapped
        )
        packages = [pin.name for pin in self.installed.get(plan.pythons.get("torch"), ())]
        if base.handle.startswith("broken") or "broken" in packages:
            results[0 if base.handle == "broken-too" else plan.checks.index("torch-import")].fail("exception", "broken")
        for own in plan.own:
            fails = own.kind == "script" and base.handle in own.files["check.py"].read_text().split()
            results.append(events.Result(own.name, "fail" if fails else "pass", facts={"kind": own.kind}))
        transcript = Transcript(plan.token)
        for event in (events.Begin("3.12"), *results, events.End()):
            transcript.feed(events.line_of(plan.token, event))
        return transcript

    def close(self):
        pass


@pytest.fixture
def backend(monkeypatch, tmp_path, wheel_folder):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(wheel_folder, "house")
    for folder in ("house", "dist"):
        for name in ("broken", "fine"):
            fakes.wheel(folder, name, "1.0")
    fakes.wheel("house", "bundle", "1.0", requires=["broken ; extra == 'all'"])
    made = Backend()
    monkeypatch.setattr(runner, "choose", lambda *_: [made])
    return made


def validator(*words):
    try:
        COMMAND.main(list(words))
    except ValidatorError as error:
        return error.exit_code
    except SystemExit as ended:
        return ended.code


def gate(folders):
    """`validator report --gate`, without the time that parsing and printing take."""
    if not folders:
        return 2
    return gates.gate_exit_code(merge.merge([(files.load(Path(folder)), None) for folder in folders]).report)


def edit(dice, failing=True):
    """Every version has a failing cell, but which one, and why, changes."""
    images, fault = dice.sample(IMAGES, dice.choice([3, 4, 4, 4])), dice.choice(["image", "check", "package"])
    packages = dice.sample(FINE_PACKAGES, dice.randint(0, 2))
    Path("check.py").write_text(dice.choice(images) if failing and fault == "check" else "")
    if failing and fault == "image":
        images.append(dice.choice(["broken", "broken-too"]))
    if failing and fault == "package":
        packages.append(dice.choice(BROKEN_PACKAGES))
    checks = [{"name": "mine", "script": "check.py"}] if fault == "check" else []
    built = {"cuda": "13.0", "torch": "2.14.1", "wheelhouse": "house", "packages": packages}
    Path("matrix.yaml").write_text(yaml.safe_dump({"image": images, "checks": checks, "suite": "quick", **built}))


def written():
    return [folder for folder in FOLDERS if Path(folder, "report.json").exists()]


@pytest.mark.parametrize("seed", CASES)
def test_no_sequence_opens_the_gate_on_a_failing_cell(backend, seed):
    dice, story = random.Random(seed), []
    edit(dice)
    for _ in range(12):
        if dice.random() < 0.2:
            edit(dice)
            story.append(f"edit: {Path('matrix.yaml').read_text()!r}, failing {Path('check.py').read_text()!r}")
        if written() and dice.random() < 0.15:
            words = ["report", *dice.sample(written(), dice.randint(1, len(written()))), "--out", dice.choice(FOLDERS)]
        else:
            words = ["run", "--out", dice.choice(FOLDERS), "--jobs", "1"]
            words += dice.choice([[], [], ["--shard", "1/2"], ["--shard", "2/2"], ["--shard", "2/3"]])
            words += dice.choice([[], [], ["--resume"], ["--resume"], ["--rerun-failed"], ["--fail-fast"]])
            if written() and dice.random() < 0.35:
                words += [*dice.choice([[], ["matrix.yaml"]]), "--locked", dice.choice(written())]
        backend.probes_until_ctrl_c = dice.choice([None, None, None, 0, 1, 2])
        backend.registry_is_down = dice.random() < 0.1
        code = validator(*words)
        story.append(f"{' '.join(words)} (Ctrl-C after {backend.probes_until_ctrl_c}): {code}")

        repeats_a_report = "--locked" in words and "matrix.yaml" not in words  # That report may be one shard.
        if words[0] == "run" and "--shard" not in words and not repeats_a_report:
            assert code != 0, "\n".join(story)
        for folders in (written(), dice.sample(written(), min(2, len(written()))), written()[-1:]):
            assert gate(folders) != 0, "\n".join([*story, f"gate: {folders}"])


@pytest.mark.parametrize("seed", CASES)
def test_while_packages_come_and_go_the_gate_is_open_only_without_the_broken_one(backend, seed):
    dice, packages, story = random.Random(seed), set(), []
    for step in range(8):
        listed_broken = [package for package in sorted(packages) if package in BROKEN_PACKAGES]
        packages ^= {dice.choice(dice.choice([FINE_PACKAGES, listed_broken or BROKEN_PACKAGES]))} if step else set()
        matrix = {"cuda": "13.0", "torch": "2.14.1", "wheelhouse": "house", "packages": sorted(packages)}
        Path("matrix.yaml").write_text(yaml.safe_dump(matrix))
        words = ["run", "matrix.yaml", "--out", folder := dice.choice(FOLDERS), *dice.choice([[], ["--resume"]])]
        words += ["--locked", dice.choice(written())] if step and dice.random() < 0.6 else []
        code = validator(*words)
        story.append(f"{sorted(packages)}: {' '.join(words)}: {code}")
        if packages & set(BROKEN_PACKAGES):
            assert code and gate([folder]), "\n".join(story)
        elif "--locked" not in words:
            assert code == gate([folder]) == 0, "\n".join(story)


def test_the_same_steps_open_the_gate_when_nothing_fails(backend):
    edit(random.Random(1), failing=False)
    backend.probes_until_ctrl_c = 1
    assert validator("run", "--out", "one", "--shard", "1/2", "--jobs", "1") == 130
    backend.probes_until_ctrl_c = None
    assert validator("run", "--out", "one", "--shard", "1/2", "--resume") == 0
    assert validator("run", "--out", "two", "--shard", "2/2") == 0
    assert validator("report", "one", "two", "--out", "three", "--gate") == 0
    assert validator("run", "matrix.yaml", "--locked", "three", "--out", "three") == 0
    assert validator("report", "three", "--gate") == gate(["three"]) == 0


def test_whatever_keeps_a_run_from_starting_shuts_the_gate_of_the_earlier_report(backend, monkeypatch):
    edit(random.Random(1), failing=False)
    assert validator("run", "--out", "one") == gate(["one"]) == 0
    monkeypatch.setattr(backend, "open", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        validator("run", "--out", "one")
    assert gate(["one"]) == 3


def test_a_merge_that_cannot_be_saved_does_not_leave_an_earlier_one_in_its_place(backend, monkeypatch):
    edit(random.Random(1), failing=False)
    assert validator("run", "--out", "one") == validator("report", "one", "--out", "two") == 0
    edit(random.Random(1))
    assert validator("run", "--out", "one") == 1
    monkeypatch.setattr(files, "save", lambda *_: Path("/dev/full").write_text("no room"))
    assert validator("report", "one", "--out", "two") == 3
    assert validator("report", "two", "--gate") == 2


def test_resuming_on_another_machine_loses_no_results(backend):
    Path("matrix.yaml").write_text("image: [broken, c]")
    assert validator("run", "--out", "one", "--shard", "1/2") == 1
    backend.machine = Machine(Host(id="another", arch="x86_64"))
    assert validator("run", "--out", "one", "--shard", "2/2", "--resume") == 2
    assert (
        validator("run", "--out", "two", "--shard", "2/2") == validator("report", "one", "two", "--out", "three") == 0
    )
    assert validator("run", "--out", "three", "--resume") == 2
    assert (gate(["one"]), gate(["three"])) == (1, 1)
    assert validator("run", "--out", "one", "--shard", "1/2", "--resume") == 1


def test_resuming_runs_an_image_again_if_its_digest_cannot_be_learned(backend, monkeypatch):
    Path("matrix.yaml").write_text("image: a")
    assert validator("run") == 0
    monkeypatch.setattr(backend, "existing", lambda image, task: Base("broken", image=image))
    assert validator("run", "--resume") == 1


def test_a_lock_ignores_only_what_the_matrix_that_is_named_with_it_still_ignores(backend):
    Path("matrix.yaml").write_text("image: a")
    assert validator("run", "--ignore", "xformers", "--out", "one") == 0
    assert validator("run", "--locked", "one", "--out", "two") == 0
    assert validator("run", "matrix.yaml", "--locked", "one", "--out", "three") == 0
    assert [files.load(Path(folder)).cells[0].ignore for folder in ("two", "three")] == [["xformers"], []]
