"""Judges the captured stacks on every host, and holds the verdicts against the expected answers."""

import argparse
import sys
from collections import Counter, defaultdict

from tests.stacks import listings
from tests.stacks.cases import DRIVERS, GPUS, KINDS, VERDICTS, driver_version, stacks
from validator.audit import answers
from validator.judging.hosts import described


def results(stack):
    """Returns what `audit` says of the stack, by GPU and driver."""
    subject, found = listings.subject(stack, listings.load(stack.name)), {}
    for gpu in GPUS:
        for age in DRIVERS:
            host = described(gpu, driver_version(gpu, age), gpu, None)
            found[gpu, age] = answers.record(subject, host, host.gpus[0])
    return found


def miss(expected, result):
    """Returns the kind of mistake in a result, or None if it is right. `expected` has the answers for its host."""
    if result.verdict not in VERDICTS:
        return "no verdict"
    verdict = VERDICTS.index(result.verdict)
    best = max((VERDICTS.index(answer.verdicts[0]) for answer in expected), default=0)
    worst = max((VERDICTS.index(answer.verdicts[-1]) for answer in expected), default=0)
    if verdict < best:
        return "false pass" if result.verdict == "pass" else "too mild"
    if result.verdict == "fail" and verdict > worst:
        return "false fail"
    causes = [cause for cause in result.causes if not cause.untested]
    if result.verdict == "limited" and not all(any(answer.fits(cause) for answer in expected) for cause in causes):
        return "needless limit"
    faults = [answer for answer in expected if "pass" not in answer.verdicts]
    if result.verdict == "fail":
        faults = [answer for answer in faults if "fail" in answer.verdicts] or expected
        return None if any(answer.fits(cause) for answer in faults for cause in causes) else "wrong cause"
    return None if all(any(map(answer.fits, causes)) for answer in faults) else "wrong cause"


def misses(stack, found):
    """Returns the kind of mistake for each host that has one."""
    kinds = {host: miss(stack.answers_on(*host), result) for host, result in found.items()}
    return {host: kind for host, kind in kinds.items() if kind}


def explained(stack, found, hosts):
    """Returns the results on these hosts as text, with equal ones said once."""
    groups, wrong = defaultdict(list), misses(stack, found)
    for host in hosts:
        result = found[host]
        groups[wrong.get(host, "right"), result.verdict, tuple(cause.id for cause in result.causes)].append(host)
    lines = []
    for (kind, verdict, _), alike in groups.items():
        where = ", ".join(f"{gpu} on {driver_version(gpu, age)[:3]}" for gpu, age in alike)
        lines.append(f"{stack.name}: {kind}, {verdict}: {where}")
        lines += [f"    {cause.id}: {cause.summary}\n        fix: {cause.fix}" for cause in found[alike[0]].causes]
        if kind != "right":
            lines += [f"    expected {' or '.join(a.verdicts)}: {a.why}" for a in stack.answers_on(*alike[0])]
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="by default, all stacks")
    parser.add_argument("--show", nargs="+", default=(), choices=VERDICTS, help="also print these verdicts where right")
    arguments = parser.parse_args()
    totals = defaultdict(Counter)
    for stack in (stacks()[name] for name in arguments.names or stacks()):
        if not listings.file_of(stack.name).exists():
            totals[stack.kind]["stacks not captured"] += 1
            continue
        found = results(stack)
        wrong = misses(stack, found)
        if shown := [host for host, result in found.items() if host in wrong or result.verdict in arguments.show]:
            print(explained(stack, found, shown))
        totals[stack.kind].update(["stacks wrong" if wrong else "stacks right"])
        totals[stack.kind].update(wrong.get(host) or f"right {result.verdict}" for host, result in found.items())
    for kind in filter(totals.get, KINDS):
        print(f"{kind}: {', '.join(f'{what} {count}' for what, count in sorted(totals[kind].items()))}")
    return any(counts["stacks wrong"] or counts["stacks not captured"] for counts in totals.values())


if __name__ == "__main__":
    sys.exit(main())
