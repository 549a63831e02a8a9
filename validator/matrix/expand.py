"""Expands a Matrix into its cells, by GitHub Actions' rules for `exclude` and `include`, and selects among them."""

import fnmatch
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from validator.catalog import images, wheels
from validator.matrix import spellings
from validator.matrix.document import suggest
from validator.matrix.model import AXES, CUDA_MAJOR, DEFAULTS, Cell, Matrix, Row, is_package, value_matches
from validator.util import versions
from validator.util.errors import UsageError

MAX_CELLS = 100_000

Published = Callable[[str], Sequence[str]]
"""Gives the released versions on an axis, for ranges to choose from."""

Key = tuple[str, ...]
"""One value from each axis."""


def built_in(axis: str) -> Sequence[str]:
    if is_package(axis):
        raise UsageError(f"only an index can tell which releases of {axis} lie in its range; name them, or go online")
    if axis == "cuda":
        return images.releases()
    if axis == "cudnn":
        return [v for major in ("11", "12", "13") for v in wheels.cudnn_releases(major, "x86_64")]
    if axis == "os":
        return [name.removeprefix("ubuntu") for name in images.SYSTEMS]
    torches = [wheels.pypi_torch(release, "x86_64") for release in wheels.torch_releases()]
    if axis == "torch":
        return wheels.torch_releases()
    return [python for torch in torches if torch for python in torch.pythons]


def expand(matrix: Matrix, published: Published = built_in) -> list[Cell]:
    after_torch = AXES.index("torch") + 1
    order = (*AXES[:after_torch], *filter(is_package, matrix.axes), *AXES[after_torch:])
    axes = {axis: _values_of(matrix, axis, published) for axis in order if axis in matrix.axes}
    existing = [Cell(image=image) for image in axes.pop("image", [])]
    _limit(matrix, math.prod(map(len, axes.values())))
    combinations = {key: dict(zip(axes, key, strict=True)) for key in itertools.product(*axes.values()) if axes}
    for selector in matrix.exclude:
        # A row may name an axis that the matrix lacks. It then applies only if it names that axis's default.
        if Cell().matches({axis: value for axis, value in selector.items() if axis not in axes}):
            for key in _fitting(axes, selector):
                combinations.pop(key, None)
    added, named = _apply_includes(matrix, axes, combinations)
    cells = [_cell(matrix, row, key in named) for key, row in combinations.items()]
    if matrix.rows:
        cells = _of_workflow(matrix, list(combinations.values()) or [{}])
    elif matrix.dockerfile and not axes and all(cell.image for cell in added):
        cells = [_cell(matrix, {})]
    elif not (axes or added or existing) and any(extras.packages for extras in matrix.extras):
        cells = [Cell(cudnn=DEFAULTS["cudnn"])]
    for cell in cells:
        _require_stack(matrix, cell, matrix.source, "the matrix")
    unique: dict[str, Cell] = {}
    for cell in (*cells, *(cell for cell in existing if not _excluded(matrix, cell)), *added):
        name = cell.id
        first = unique.setdefault(name, cell)
        if first.torch != cell.torch:
            raise UsageError(f"{matrix.source}: torch {first.torch} and {cell.torch} both make {name}; rename one")
        if cell.included:
            unique[name] = cell
    _limit(matrix, len(unique))
    if not unique:
        why = "`exclude` removes them all" if matrix.exclude and matrix.axes else "give `cuda:` and `torch:` values"
        raise UsageError(f"{matrix.source}: the matrix has no cells; {why}")
    if not matrix.narrowed:
        _refuse_idle_overrides(matrix, unique.values())
    return list(unique.values())


def _refuse_idle_overrides(matrix: Matrix, cells: Collection[Cell]) -> None:
    """Raises UsageError for an override that matches no cell.

    Its checks would never run, and nothing would show it. An override that selects on an axis with a range is allowed,
    because what a range holds changes.
    """
    ranged = {axis for axis, values in matrix.axes.items() if any(map(spellings.is_range, values))}
    for selector in (extras.selector for extras in matrix.extras if not ranged & extras.selector.keys()):
        if not any(cell.matches(selector) for cell in cells):
            row = ", ".join(f"{axis}: {value}" for axis, value in selector.items())
            raise UsageError(
                f"{matrix.source}: the override for {{{row}}} matches no cell; "
                "rows match the values as the matrix spells them, so 2.11.0 does not match 2.11"
            )


def _limit(matrix: Matrix, cells: int) -> None:
    if cells > MAX_CELLS:
        raise UsageError(f"{matrix.source}: the matrix makes more than {MAX_CELLS:,} cells; split it")


def _fitting(axes: Mapping[str, Sequence[str]], row: Row) -> Iterator[Key]:
    """Returns the combinations that agree with the row on every axis that both have."""
    return itertools.product(
        *([v for v in values if axis not in row or value_matches(axis, row[axis], v)] for axis, values in axes.items())
    )


def _cell(matrix: Matrix, row: Row, included: bool = False) -> Cell:
    own = {"dockerfile": matrix.dockerfile.name} if matrix.dockerfile and "image" not in row else {}
    return Cell.of({**row, **own}, included)


def _of_workflow(matrix: Matrix, from_flags: Sequence[Row]) -> list[Cell]:
    """Returns the cells of a workflow's rows.

    A flag replaces each row's value. Rows that differ only in their runner become one cell.
    """
    _limit(matrix, len(matrix.rows) * len(from_flags))
    archs: dict[Cell, set[str | None]] = {}
    for given, flags in itertools.product(matrix.rows, from_flags):
        cell = _cell(matrix, given.row if "image" in given.row else {**given.row, **flags})
        archs.setdefault(cell, set()).add(given.arch)
    return [replace(cell, arch=found.pop()) if len(found) == 1 else cell for cell, found in archs.items()]


def _excluded(matrix: Matrix, cell: Cell) -> bool:
    return any(cell.matches(selector) for selector in matrix.exclude)


def _require_stack(matrix: Matrix, cell: Cell, where: str, what: str) -> None:
    """Raises UsageError for a cell that has nothing to test, or that lacks a value which it needs."""
    if cell.image or cell.dockerfile:
        return
    if missing := _missing_axis(matrix, cell):
        axis, why = missing
        how = "" if cell.included else f", in a matrix file or with --{axis}"
        raise UsageError(f"{where}: {what} makes a cell with no {axis}; add a {axis} value{how}{why}")


def _missing_axis(matrix: Matrix, cell: Cell) -> tuple[str, str] | None:
    """Returns the axis that a built cell needs and lacks, with the end of a sentence that says more."""
    # A row that was meant to extend some combinations must not quietly become a cell that tests less.
    if cell.included and not cell.versions:
        for axis in matrix.axes:
            if axis not in cell.axes and (axis in ("cuda", "torch") or is_package(axis)):
                return axis, ""
    extras = matrix.extras_for(cell)
    if not cell.cuda and any(CUDA_MAJOR in package.text for package in extras.packages):
        return "cuda", f", which {CUDA_MAJOR} needs"
    if cell.torch or cell.versions or extras.packages:
        return None
    if not extras.checks:
        return "torch", ", or give it `versions`, `packages` or `checks`"
    return None if cell.cuda else ("cuda", "")


def _apply_includes(
    matrix: Matrix, axes: Mapping[str, Sequence[str]], combinations: dict[Key, dict[str, str]]
) -> tuple[list[Cell], set[Key]]:
    """Applies the `include` rows, and returns the new cells and the keys of the combinations that a row names.

    A row extends, in place, each combination whose own values it leaves alone. It is a new cell if there is none.
    """
    added, named = [], set()
    for include in matrix.include:
        row = include.row
        fitting = [] if "image" in row else [key for key in _fitting(axes, row) if key in combinations]
        if not fitting:
            added.append(_cell(matrix, row, included=True))
            _require_stack(matrix, added[-1], include.where, "this include row matches no combination, and so")
        elif len(fitting) == 1 and axes.keys() <= row.keys() | DEFAULTS.keys():
            named.update(fitting)
        more = {axis: value for axis, value in row.items() if axis not in axes}
        for key in fitting:
            combinations[key].update(more)
    return added, named


def _values_of(matrix: Matrix, axis: str, published: Published) -> list[str]:
    """Returns an axis's values, with each range replaced by the versions in it."""
    values = []
    for value in matrix.axes[axis]:
        found = _newest_of_each_minor(axis, value, published(axis)) if spellings.is_range(value) else [value]
        if not found:
            raise UsageError(f"{matrix.source}: no known {axis} version lies in {value!r}; widen it or name a version")
        values += found
    return list(dict.fromkeys(values))


def _newest_of_each_minor(axis: str, wanted: str, released: Sequence[str]) -> list[str]:
    """Returns the newest release of each minor version that lies in the range `wanted`.

    Each is given as a prefix, so that a new patch keeps the cell's id. It is spelled out only where the range stops
    inside a minor version.
    """
    chosen = []
    length = 3 if released and all(version.startswith("0.0.") for version in released) else 2
    for series, group in itertools.groupby(sorted(set(released), key=versions.parts), lambda v: v.split(".")[:length]):
        patches = list(group)
        inside = [patch for patch in patches if versions.within(wanted, patch)]
        if inside:
            chosen.append(".".join(series) if inside[-1] == patches[-1] else inside[-1])
    return [f"ubuntu{release}" for release in chosen] if axis == "os" else chosen


def select(cells: Sequence[Cell], patterns: Sequence[str]) -> list[Cell]:
    """Returns the cells that `--only` names, or all of them if there is no pattern.

    A pattern is an id, a glob over ids, or `axis=value,axis=value`.
    """
    chosen: set[str] = set()
    for pattern in patterns:
        found = matching(cells, pattern)
        if not found:
            raise UsageError(f"--only {pattern} matches no cell; `validator list` shows their ids")
        chosen.update(cell.id for cell in found)
    return [cell for cell in cells if cell.id in chosen or not patterns]


def matching(cells: Sequence[Cell], pattern: str) -> list[Cell]:
    if "=" in pattern:
        selector = _selector(pattern, {axis for cell in cells for axis, _ in cell.versions})
        return [cell for cell in cells if cell.matches(selector)]
    return [cell for cell in cells if cell.id == pattern or fnmatch.fnmatchcase(cell.id, pattern)]


def _selector(pattern: str, packages: Collection[str]) -> Row:
    selector = {}
    for pair in pattern.split(","):
        key, _, text = (part.strip() for part in pair.partition("="))
        axis, known = spellings.axis(key, packages), (*AXES, *sorted(packages))
        if axis not in known:
            raise UsageError(f"--only {pattern}: unknown axis {key!r}; {suggest(axis, known)}")
        if axis in selector or spellings.is_range(text):
            raise UsageError(f"--only {pattern}: give {axis} one version or prefix, and repeat --only for more")
        with spellings.given_as(f"--only {pattern}"):
            selector[axis] = spellings.value(axis, text, selector=True)
    return selector
