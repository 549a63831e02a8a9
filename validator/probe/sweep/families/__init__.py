"""The families of cases."""

from __future__ import annotations

from . import attention, convolution, normalisation, recurrent

FAMILIES = {
    family.name: family for family in (convolution.FAMILY, attention.FAMILY, normalisation.FAMILY, recurrent.FAMILY)
}


def shares(cases: int) -> dict[str, int]:
    """Returns how many of a sweep's cases each family gets. The first takes what rounding leaves over."""
    first, *others = FAMILIES.values()
    counts = {family.name: int(cases * family.share) for family in others}
    return {first.name: cases - sum(counts.values()), **counts}
