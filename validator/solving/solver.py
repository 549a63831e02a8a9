"""Answers a question for a fleet: with one stack if there is one, and else with the fewest stacks and an upgrade."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from validator.audit.locks import LockReader
from validator.binaries import names
from validator.catalog import images, toolkits
from validator.judging.judge import judge, worded
from validator.judging.problems import Weight, in_package
from validator.libraries.table import library_for
from validator.matrix.model import in_brackets
from validator.model import CellResult, Finding, Pin, Upgrade, Verdict
from validator.plan import fleets
from validator.reports import fleet
from validator.resolving import base_images
from validator.resolving.locks import Unavailable
from validator.resolving.pin_overrides import is_of_the_stack, name_of
from validator.resolving.resolver import Resolver
from validator.solving.answers import Answer, Change, HeldBack, RuledOut, Solution
from validator.solving.locking import Choices, Question
from validator.solving.search import Outcome, Search, culprit_of
from validator.solving.stacks import OF_THE_DRIVER, Judged, Places
from validator.sources.indexes import LINKS, Indexes
from validator.sources.site_settings import Sources
from validator.util.errors import CombinationFault, UsageError
from validator.util.tasks import Progress, Task
from validator.util.wording import some

_CHEAP = 100e6
"""So many bytes of wheels are read merely to say which driver the newest release would take."""


@dataclass(frozen=True)
class Found:
    """A search that has ended, with its outcome."""

    search: Search
    outcome: Outcome


class Solver:
    """Solves one question, for any hosts."""

    def __init__(self, question: Question, sources: Sources, progress: Progress) -> None:
        self.question, self.sources, self._progress = question, sources, progress
        self._tools: dict[str, tuple[Resolver, LockReader]] = {}
        self.chosen: list[Judged] = []
        """The lock behind each solution of the last answer."""

    def answer(self, places: Places, start: Choices) -> Answer:
        """Returns the answer. `start` may rule out releases that are known to fail."""
        by_arch = [{h: p for h, p in places.items() if p.arch == arch} for arch in {p.arch: 0 for p in places.values()}]
        together = [self._search(group, start) for group in by_arch]
        served, answer = [], Answer(solutions=[])
        for group, found in zip(by_arch, together, strict=True):
            outcome = found.outcome
            answer.ruled_out += [
                _ruled_out(old) for old in outcome.passed_over if old.faults and old is not outcome.best
            ]
            kept_torch = outcome.best and outcome.best.lock.pin("torch") == (outcome.passed_over or [outcome.best])[
                0
            ].lock.pin("torch")
            if outcome.silence and not kept_torch:
                answer.notes = [f"PyTorch's own index may have a newer torch that suits, but {outcome.silence}"]
            if outcome.best:
                served.append((found, outcome.best))
                continue
            answer.gave_up |= outcome.gave_up
            answer.causes += [_cause(old) for old in _telling(outcome.passed_over)]
            answer.upgrade = self._upgrade(found, outcome.passed_over, group, reads=True)
            served += self._apart(group, start) if len(group) > 1 else []
        self.chosen = [judged for _, judged in served]
        answer.solutions = [self._solution(found, judged, places) for found, judged in served]
        answer.unserved = [host for host in places if not any(host in judged.problems for judged in self.chosen)]
        return answer

    def _search(self, places: Places, start: Choices) -> Found:
        """Searches on the hosts' own drivers. Only if nothing runs there, an image's own libcuda may help."""
        arch = str(next(iter(places.values())).arch)
        if arch not in self._tools:
            resolver = Resolver(self.sources, arch)
            self._tools[arch] = resolver, LockReader(resolver, self._progress)
        task = Task("solve", self._progress)
        search = Search(self.question, places, *self._tools[arch], task)
        task.stage(f"resolving {some(self.question.named or ['the packages'], 6)}")
        try:
            search.locks.require_packages()
            found = Found(search, search.run(start))
        except (Unavailable, CombinationFault) as conflict:
            raise UsageError(f"these requirements cannot be installed on any host: {conflict.summary}") from None
        newest = found.outcome.passed_over[0] if found.outcome.passed_over else None
        if newest and newest.subject and not newest.subject.has_gpu_code and not newest.subject.unknowns:
            raise UsageError("none of these packages has GPU code; also name the one that has, such as torch")
        if found.outcome.best or found.outcome.gave_up:
            return found
        lenient = replace(search.judge, forward_compat=True)
        of_driver = (old for old in found.outcome.passed_over if old.faults[0][1].cause in OF_THE_DRIVER)
        helped = (judged for old in of_driver if not (judged := lenient(old.lock, places)).fails)
        return Found(search, replace(found.outcome, best=next(helped, None)))

    def _apart(self, places: Places, start: Choices) -> list[tuple[Found, Judged]]:
        """Returns the fewest of the hosts' own best locks that together serve all the hosts that can be served."""
        alone = [self._search({host: place}, start) for host, place in places.items()]
        options = [(found, found.outcome.best) for found in alone if found.outcome.best]
        rows = [
            fleet.Row([CellResult(id=str(number), verdict=_verdict(found, best, {h: p})) for h, p in places.items()])
            for number, (found, best) in enumerate(options)
        ]
        served = []
        for placement in fleet.cover(rows, list(places)):
            found, best = options[int(placement.cell)]
            judge_there = replace(found.search.judge, forward_compat=_leans(best))
            served.append((found, judge_there(best.lock, {host: places[host] for host in placement.verdicts})))
        return served

    def _upgrade(self, found: Found, locks: Sequence[Judged], places: Places, reads: bool) -> Upgrade | None:
        """Returns the smallest driver upgrade after which one of these locks works on every host.

        Without `reads`, a large lock that only the tables have ruled out is held against the tables alone.
        """
        by_name = {found.search.label(old.lock): old for old in locks if old.faults[0][1].cause in OF_THE_DRIVER}
        rows = [
            fleet.Row([CellResult(id=name, host=host, verdict=_judged_verdict(old, host)) for host in places])
            for name, old in by_name.items()
        ]

        def newer(record: CellResult) -> list[str]:
            return fleets.newer_drivers_for(places[str(record.host)].driver, places[str(record.host)].capability)

        def verdict_on(record: CellResult, driver: str) -> Verdict:
            old, host = by_name[record.id], str(record.host)
            moved = {host: replace(places[host], driver=driver, driver_cuda=toolkits.driver_cuda(driver))}
            was_read = any(problem.binary for _, problem in old.faults)
            size = sum(pin.size or 0 for pin in old.lock.pins if not is_of_the_stack(pin.name))
            return _judged_verdict(found.search.judge(old.lock, moved, reads or was_read or size < _CHEAP), host)

        goal: Verdict = "limited" if all(old.fails for old in by_name.values()) else "pass"
        return fleet.smallest_upgrade(rows, list(places), fleet.LEVELS[goal], newer, verdict_on)

    def _solution(self, found: Found, judged: Judged, places: Places) -> Solution:
        lock, stack, subject, question = judged.lock, judged.stack, judged.subject, self.question
        assert subject
        verdicts, causes, defects, notes = [], [], [], []
        for host, problems in judged.problems.items():
            facts = judged.cases[host].facts()
            judgement = judge([p for p in problems if not p.defects and p.weight != Weight.UNTESTED], facts)
            verdicts.append(judgement.verdict)
            causes += [cause for cause in judgement.findings if cause.blame != "nobody"]
            defects += judge([replace(p, weight=Weight.LIMITS) for p in problems if p.defects], facts).findings
            notes += [str(p.summary) for p in problems if p.weight == Weight.GAP and p.is_note]
        if by_ptx := found.search.by_ptx(judged):
            notes.append(f"{some(by_ptx)}: one of the GPUs gets only PTX, which the driver compiles at first use")
        choices, template = found.outcome.choices, self.sources.base_image
        added = [names.normalise(Requirement(text).name) for text in choices.added]
        system = ["gcc", *["python3-dev"] * (stack.expected_python == _own_python(stack.os))] * stack.system.compiler
        libraries = (binary for binary in subject.inventory.binaries if names.is_cuda_library(binary.name))
        changes = _changes(found.outcome.today, lock.versions) if question.is_repair else None
        named = question.named if changes is None else [c.package for c in changes if c.package in question.named]
        indexes, torch_index = question.user.indexes, choices.build and Indexes(self.sources).torch_index(choices.build)
        extra = filter(None, (torch_index, *indexes.ordered, *indexes.defaults))
        links = (link.removeprefix(LINKS) for link in indexes.links)
        notes += _after_removal(choices.dropped, found.outcome.passed_over)
        return Solution(
            verdict=min(verdicts, key=("unverified", "limited", "pass").index),
            hosts=list(judged.problems),
            cuda=stack.cuda,
            python=lock.python,
            image=(base_images.known(template, stack) or base_images.possible(template, stack)[::-1])[0],
            system_packages=[*system, *stack.system.packages],
            torch=stack.torch.label if stack.torch else None,
            options=[*(f"--extra-index-url={url}" for url in extra), *(f"--find-links={url}" for url in links)],
            install=self._install(named, judged, choices),
            added=added,
            library_path=sorted({in_package(posixpath.dirname(b.path)) for b in libraries if b.owner in added}),
            pins=lock.versions,
            held_back=[] if question.is_repair else list(self._held_back(found, judged, places)),
            causes=list({cause.summary: cause for cause in causes}.values()),
            known_defects=list({defect.summary: defect for defect in defects}.values()),
            notes=list(dict.fromkeys([*notes, *subject.notes])),
            changes=changes,
        )

    def _install(self, named: Sequence[str], judged: Judged, choices: Choices) -> list[str]:
        """Returns pins for what the user named, for what the search chose, and for the other GPU packages."""
        assert judged.subject
        asked = [package.text for package in self.question.user.requirements if package.is_requirement]
        extras: dict[str, set[str]] = {}
        for wanted in map(Requirement, (*asked, *choices.added)):
            extras.setdefault(names.normalise(wanted.name), set()).update(wanted.extras)
        installation = judged.subject.installation
        of_gpus = sorted(
            name for name in installation.with_gpu_code if name in installation.wanted or library_for(name)
        )
        moved = sorted(name for name, _ in choices.ruled_out)
        added = [names.normalise(Requirement(text).name) for text in choices.added]
        shown = dict.fromkeys([*named, "torch", *moved, *(n for n in of_gpus if n != "triton"), *added])
        return [
            pin.name + in_brackets(extras.get(pin.name, ())) + self.exactly(pin)
            for pin in map(judged.lock.pin, shown)
            if pin
        ]

    def exactly(self, pin: Pin) -> str:
        """Returns what follows a package's name in its pin: its version, or the address that the user gave for it."""
        user = self.question.user
        by_url = any(name_of(package) == pin.name and Requirement(package.text).url for package in user.requirements)
        return f" @ {pin.url}" if by_url or pin.name in user.wheel_extras else f"=={pin.version}"

    def _held_back(self, found: Found, judged: Judged, places: Places) -> Iterator[HeldBack]:
        """Yields why each named package is not at its newest. If all are, it yields the others that were moved."""
        got, passed_over = judged.lock.versions, [old for old in found.outcome.passed_over if old.faults]
        moved = sorted({name for name, _ in found.outcome.choices.ruled_out})
        for group in (self.question.named, moved):
            newest = {name: found.search.locks.newest(name) for name in group if name in got}
            behind = {name: v for name, v in newest.items() if v and Version(Version(got[name]).public) < v}
            for name, version in behind.items():
                tried = (
                    old for old in passed_over if old.lock.versions.get(name, "").partition("+")[0] == str(version)
                )
                if old := next(tried, None):
                    upgrade = self._upgrade(found, [old], {host: places[host] for host in old.problems}, reads=False)
                    why = _ruled_out(old).model_dump(exclude={"package", "version"})
                    yield HeldBack(package=name, newest=str(version), drivers=upgrade.moves if upgrade else [], **why)
                else:
                    cause, summary = found.search.why_not(name, version, found.outcome.choices)
                    yield HeldBack(package=name, newest=str(version), cause=cause, summary=summary)
            if behind:
                return


def _own_python(system: str) -> str | None:
    return images.SYSTEMS[system].python if system in images.SYSTEMS else None


def _leans(judged: Judged) -> bool:
    return any(problem.cause == "needs-forward-compat" for _, problem in judged.faults)


def _verdict(found: Found, best: Judged, place: Places) -> Verdict:
    """Returns the verdict of one host's best lock on a host, which may be another."""
    host = next(iter(place))
    return _judged_verdict(best if host in best.problems else found.search.judge(best.lock, place), host)


def _judged_verdict(judged: Judged, host: str) -> Verdict:
    weights = [problem.weight for where, problem in judged.faults if where == host]
    if Weight.BREAKS in weights:
        return "fail"
    return "limited" if weights else "pass"


def _telling(passed_over: Sequence[Judged]) -> list[Judged]:
    """Returns the first lock that each cause has ruled out, which is the newest."""
    by_cause: dict[object, Judged] = {}
    for old in passed_over:
        by_cause.setdefault((old.faults[0][1].cause, old.faults[0][1].package), old)
    return list(by_cause.values())


def _after_removal(dropped: Sequence[str], passed_over: Sequence[Judged]) -> list[str]:
    """Returns the steps for each package that is dropped because it overwrites another, whose files go with it."""
    clashes = {clash.owners for old in passed_over if old.subject for clash in old.subject.inventory.clashes}
    return [
        f"uninstall {name}, and then install {other} again with --force-reinstall --no-deps, since they share files"
        for name in dropped
        for owners in sorted(clashes)
        if name in owners
        for other in owners
        if other != name
    ]


def _cause(judged: Judged) -> Finding:
    host, problem = judged.faults[0]
    cause, package = worded(problem, judged.cases[host].facts()), culprit_of(problem, judged)
    if package and not problem.package and problem.check != "driver":
        return cause.model_copy(update={"summary": f"with {package} {judged.lock.versions[package]}, {cause.summary}"})
    return cause


def _ruled_out(judged: Judged) -> RuledOut:
    host, problem = judged.faults[0]
    package = culprit_of(problem, judged)
    version, summary = judged.lock.versions.get(package or ""), _cause(judged).summary
    verdict = _judged_verdict(judged, host)
    return RuledOut(package=package, version=version, verdict=verdict, cause=problem.cause, host=host, summary=summary)


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[Change]:
    pairs = ((name, old.get(name), new.get(name)) for name in sorted({*old, *new}))
    return [Change(package=name, old=was, new=now) for name, was, now in pairs if was != now]
