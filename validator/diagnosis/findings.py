"""Words a cause for one cell, from the checks that showed it."""

import re
from collections.abc import Sequence

from validator.catalog import defects
from validator.cause_ids import CauseId
from validator.diagnosis.causes import CAUSES, describe
from validator.diagnosis.facts import Facts
from validator.results import CheckResult, Finding
from validator.wording import brief, shortened

_MOST_CHECKS = 4
_LONGEST_QUOTE = 400
# Python's exceptions, also under pytest's margin, and the loader's and compilers' errors.
_ERROR_LINE = re.compile(r"^(?:E\s+)?((?:[\w.]*(?:Error|Exception)\b:|.*\berror(?: while loading|:)|Unable to load).*)")


def finding(cause: CauseId, checks: Sequence[CheckResult], facts: Facts) -> Finding:
    forced = next((check.facts["tf32_forced_by"] for check in checks if "tf32_forced_by" in check.facts), None)
    if forced and cause == "tf32-tolerance":
        summary = f"{forced} keeps TF32 on whatever a program asks for, so {_names(checks)} had to be judged as TF32"
        return describe(cause, facts, summary, f"for full float32 precision, unset {forced.partition('=')[0]}")
    if CAUSES[cause].worded_by_evidence:
        return describe(cause, facts, _evidence(checks), _advice_for_defects(cause, checks))
    if checks[0].is_own and cause == "arch-not-in-wheel":
        gpu = (facts.capability or "").strip()
        summary = f"your code has no kernel for {facts.gpu} (sm_{gpu.replace('.', '')}). {_errors(checks)}"
        return describe(cause, facts, summary, f"build it for this GPU, as with TORCH_CUDA_ARCH_LIST={gpu}")
    quoted = [check for check in checks if check.is_own]
    if CAUSES[cause].quotes_error and len(quoted) < len(checks):
        built_in = [check for check in checks if not check.is_own]
        quoted.insert(0, next((check for check in built_in if check.facts.get("missing_files")), built_in[0]))
    stock = describe(cause, facts)
    return describe(cause, facts, f"{stock.summary}. {_errors(quoted)}") if quoted else stock


def quote(text: str) -> str:
    return shortened(text, _LONGEST_QUOTE)


def _names(checks: Sequence[CheckResult]) -> str:
    return brief([check.name for check in checks], _MOST_CHECKS)


def _error_line(check: CheckResult) -> str | None:
    """The last line of its output that states an error. A test runner prints its summary after that."""
    found = (_ERROR_LINE.match(line.strip()[: 2 * _LONGEST_QUOTE]) for line in reversed(check.output.splitlines()))
    return next((line[1] for line in found if line), None)


def _error(check: CheckResult) -> str:
    """The detail of the user's checks, and of any crash, says only how the process ended."""
    if not (check.is_own or check.ended == "crash"):
        return quote(check.detail)
    return quote(_error_line(check) or _last_lines(check) or check.detail)


def _last_lines(check: CheckResult) -> str:
    return quote("\n".join(check.output.splitlines()[-3:]))


def _errors(checks: Sequence[CheckResult]) -> str:
    """Each distinct error, after the checks that met it."""
    by_error: dict[str, list[CheckResult]] = {}
    for check in checks:
        by_error.setdefault(_error(check), []).append(check)
    told = [f"In {_names(same)}: {error}" for error, same in list(by_error.items())[:_MOST_CHECKS]]
    rest = [check for same in list(by_error.values())[_MOST_CHECKS:] for check in same]
    return ". ".join([*told, f"Also {_names(rest)}"] if rest else told)


def _evidence(checks: Sequence[CheckResult]) -> str:
    """The built-in checks of one cause mostly fail alike, but each of the user's has its own story."""
    told = [checks[0], *(check for check in checks[1:_MOST_CHECKS] if check.is_own)]
    rest = [check for check in checks if check not in told]
    return ". ".join([*map(_evidence_of, told), *([f"Also {_names(rest)}"] if rest else [])])


def _evidence_of(check: CheckResult) -> str:
    detail, end = quote(check.detail), _last_lines(check)
    if check.cause == "unknown":
        end = end if detail[:40] in end else f"{end} {detail}"
        return f"{check.name} failed for an unknown reason. The log ends: {end}"
    if check.is_own and end:
        error = quote(_error_line(check) or "")
        return f"{check.name}: {detail}. " + (f"Its output ends: {end}" if error in end else f"Its error: {error}")
    return detail if check.name == "identity" else f"{check.name}: {detail}"


def _advice_for_defects(cause: CauseId, checks: Sequence[CheckResult]) -> str | None:
    """Where only known defects showed, what is known to help is better than the general advice."""
    known = [None if check.facts.get("control_failed") else defects.behind(check.name) for check in checks]
    found = [defect for defect in known if defect and defect.cause == cause]
    return defects.advice(found) if len(found) == len(checks) else None
