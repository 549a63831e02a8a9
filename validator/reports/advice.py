"""A recommendation in words, and as data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from validator.model import Finding
from validator.reports import views
from validator.reports.formats import layout
from validator.reports.ranking import PREFERENCES, SAME_SPEED, Candidate, soundness
from validator.util.wording import brief, counted, listed, size_text

_SUPERLATIVES = {
    "newest": "has the newest torch and then CUDA",
    "smallest": "is the smallest",
    "oldest-driver": "needs the oldest driver",
    "fastest": f"is the fastest, or within {SAME_SPEED - 1:.0%} of it",
}
_MOST_RUNNERS_UP = 5


def reason(ranking: Sequence[Candidate], prefer: str, require: Sequence[str]) -> str:
    best, preference = ranking[0], PREFERENCES[prefer]
    keys = soundness(ranking)
    alike = [other for other in ranking if other.verdict == best.verdict]
    peers = [other for other, key in zip(ranking, keys, strict=True) if key == keys[0]]
    places = {place for place, _ in best.trials}
    verb = "pass" if best.verdict == "pass" else "work"
    scope = (f" with {' and '.join(require)}" if require else "") + (" on every host" if len(places) > 1 else "")
    words = f"of the {counted(len(alike), 'cell')} measured to {verb}{scope}, "
    if len(alike) == 1:
        words = f"it is the only cell measured to {verb}{scope}"
    elif len(peers) == len(alike):
        words += f"it {_SUPERLATIVES[prefer]}"
    else:
        words += _passed_over(best, alike[len(peers) :])
        if len(peers) > 1:
            words += f"; of the other {len(peers)}, it {_SUPERLATIVES[prefer]}"
    equals = [other for other in peers[1:] if preference(other) == preference(best)]
    if prefer == "fastest":
        equals = [other for other in equals if (other.seconds or 0) <= (best.seconds or 0) * SAME_SPEED]
        if untimed := [other.cell.id for other in peers if not other.seconds]:
            words += f"; not timed, and so passed over: {brief(untimed)}"
    if not best.forward_compat and any(other.forward_compat for other in equals):
        words += "; between equals, it runs on the host's own libcuda"
    elif best.own_cudnn and not all(other.own_cudnn for other in equals):
        words += "; between equals, it keeps torch's own cuDNN"
    return words


def _passed_over(best: Candidate, others: Sequence[Candidate]) -> str:
    """Says what the cells of the same verdict have against them."""

    def flaw(other: Candidate) -> str:
        if other.setbacks.crashes and not best.setbacks.crashes:
            return "a crash"
        if other.setbacks.is_refused and not best.setbacks.is_refused:
            return "an image that NVIDIA's hook refuses"
        return "more limits"

    counts = Counter(map(flaw, others))
    return listed([f"{count} {'has' if count == 1 else 'have'} {words}" for words, count in counts.items()])


def _limits(candidate: Candidate) -> list[Finding]:
    limited = (cell for _, cell in candidate.trials if cell.verdict == "limited")
    return list({(c.id, c.summary): c for cell in limited for c in cell.causes if c.blame != "nobody"}.values())


def _cautions(candidate: Candidate) -> Iterator[str]:
    cells = [cell for _, cell in candidate.trials]
    if candidate.forward_compat:
        yield "it ran on a forward-compatibility libcuda, which needs a data-center GPU and the container toolkit"
    if any(cell.resolved.image_requirement_met is False for cell in cells):
        yield "the image's declared driver requirement is not met, so NVIDIA's hook refuses it where CDI does not"
    if not candidate.own_cudnn:
        yield "its cuDNN is not the one that torch pins, and later installs undo that unless `build` made the image"
    not_run = (p.name for cell in cells for p in cell.packages if p.verified != "ran" and not p.for_torch_only)
    if names := list(dict.fromkeys(not_run)):
        yield f"no operation of {brief(names)} ran on the GPU; a check of your own can add one"
    if not candidate.cell.resolved.image:
        yield "no image was tested"
    if all(cell.suite == "quick" for cell in cells):
        yield "only the quick suite ran, which does not look for known defects"


def as_data(ranking: Sequence[Candidate], prefer: str, require: Sequence[str]) -> dict[str, Any]:
    def entry(candidate: Candidate) -> dict[str, Any]:
        return {
            "id": candidate.cell.id,
            "verdict": candidate.verdict,
            "requested": candidate.cell.requested,
            "image": candidate.cell.resolved.image,
            "digest": candidate.cell.resolved.digest,
            "torch": candidate.torch,
            "cudnn": candidate.cudnn,
            "packages": [package.model_dump() for package in candidate.cell.packages],
            "bytes": candidate.size,
            "overall_seconds": candidate.seconds,
            "oldest_driver": candidate.oldest_driver,
            "hosts": list(dict.fromkeys(str(place) for place, _ in candidate.trials)),
            "limits": [limit.model_dump() for limit in _limits(candidate)],
            "notes": list(_cautions(candidate)),
        }

    best, *others = map(entry, ranking)
    return {"recommended": best, "reason": reason(ranking, prefer, require), "runners_up": others}


def as_lines(ranking: Sequence[Candidate], prefer: str, require: Sequence[str]) -> Iterator[str]:
    best, *others = ranking
    driver = best.oldest_driver and f"{best.oldest_driver} or later should do (by NVIDIA's tables; not measured)"
    rows = [
        ("why", reason(ranking, prefer, require)),
        ("image", best.cell.resolved.image),
        (
            "stack",
            f"torch {best.torch}, cuDNN {best.cudnn or 'unknown'}" + (f", {size_text(best.size)}" if best.size else ""),
        ),
        ("packages", views.packages(best.cell)),
        *(("measured", str(place)) for place in dict.fromkeys(place for place, _ in best.trials)),
        ("driver", driver),
        *(("limit", f"{limit.id}: {limit.summary}. Fix: {limit.fix}") for limit in _limits(best)),
        *(("note", caution) for caution in _cautions(best)),
    ]
    yield from layout.wrap(f"Ship {best.cell.id} ({best.verdict})")
    for label, text in rows:
        if text:
            yield from layout.wrap(text, f"  {label + ':':<10}")
    if others:
        yield ""
        shown = others[:_MOST_RUNNERS_UP]
        headers, body = ["runner-up", "verdict", "size", "oldest driver"], [_row(other, best) for other in shown]
        if best.seconds:
            headers.append("time")
            for other, row in zip(shown, body, strict=True):
                row.append(f"{other.seconds / best.seconds:.2f}x" if other.seconds else "-")
        yield from layout.simple(body, headers)
    if len(others) > _MOST_RUNNERS_UP:
        yield f"and {len(others) - _MOST_RUNNERS_UP} more; --format json lists them all"


def _row(candidate: Candidate, best: Candidate) -> list[str]:
    """Returns a runner-up's row in the table.

    Of the candidate's limits, it names one that the best cell does not have, if there is one.
    """
    shared = {limit.id for limit in _limits(best)}
    own_first = sorted(_limits(candidate), key=lambda limit: limit.id in shared)
    limits = ", ".join(limit.id for limit in own_first[:1])
    verdict = candidate.verdict + (f" ({limits})" if limits else "")
    return [
        candidate.cell.id,
        verdict,
        size_text(candidate.size) if candidate.size else "-",
        candidate.oldest_driver or "-",
    ]
