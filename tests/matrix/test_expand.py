import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.matrices import cells, ids, matrix
from validator.matrix import expand
from validator.util.errors import UsageError

GRID = "cuda: [12.8, 13.0]\ntorch: [2.1, 2.11.0]\n"
A, B, C, D = "cuda12.8-torch2.1", "cuda12.8-torch2.11.0", "cuda13.0-torch2.1", "cuda13.0-torch2.11.0"


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("", [A, B, C, D]),
        ("cudnn: bundled\nflavor: runtime", [A, B, C, D]),
        ("exclude: {torch: 2.11}", [A, C]),
        ("exclude: {torch: 2.1}", [B, D]),
        ("exclude: {cuda: cu128, torch: 2.11}", [A, C, D]),
        ("exclude: {cuda: 12}", [C, D]),
        ("exclude: {cuda: 12.8.1}", [A, B, C, D]),
        ("exclude: {cuda: 12, cudnn: bundled}", [C, D]),
        ("exclude: {cuda: 12, cudnn: 9}", [A, B, C, D]),
        ("exclude: {python: 3.12}", [A, B, C, D]),
        ("python: [3.9]\nexclude: {python: 39, cuda: 12}", [f"{C}-py3.9", f"{D}-py3.9"]),
        ("include: {cuda: 12.6, torch: 2.7}", [A, B, C, D, "cuda12.6-torch2.7"]),
        ("include: {cuda: 13.0, torch: 2.11}", [A, B, C, D]),
        ("include: {cuda: 13.0, flavor: devel}", [A, B, f"{C}-devel", f"{D}-devel"]),
        ("exclude: {cuda: 12}\ninclude: {cuda: 12.8, torch: 2.1}", [C, D, A]),
        ("include: {image: 'app:1'}", [A, B, C, D, "image:app:1"]),
        ("image: [a, b]\nexclude: [{image: a}, {cuda: 12}, {cudnn: bundled, torch: 2.1}]", [D, "image:b"]),
    ],
)
def test_cells_and_their_order(more, expected):
    assert ids(GRID + more) == expected


def test_a_later_include_overwrites_added_values_but_never_extends_an_added_cell():
    assert ids("""
        cuda: [12.8, 13.0]
        torch: 2.11
        include:
          - {python: 3.11}
          - {cuda: 13.0, python: 3.13}
          - {cuda: 12.6, torch: 2.7}
          - {cuda: 12.6, torch: 2.7, os: 22.04}
    """) == [
        "cuda12.8-torch2.11-py3.11",
        "cuda13.0-torch2.11-py3.13",
        "cuda12.6-torch2.7",
        "cuda12.6-torch2.7-ubuntu22.04",
    ]


def test_includes_alone_make_a_matrix():
    assert ids("include: [{cuda: 12.8, torch: 2.1}, {cuda: 13.0, torch: 2.1}]") == [A, C]


def test_includes_may_pair_a_torch_with_each_cuda():
    assert ids("cuda: [12.8, 13.0]\ninclude: [{cuda: 12.8, torch: 2.1}, {cuda: 13.0, torch: 2.11.0}]") == [A, D]


def test_only_cells_that_a_row_names_count_as_included():
    found = cells(GRID + "include: [{cuda: 13.0, torch: 2.11}, {flavor: runtime}, {image: a}]")
    assert [cell.id for cell in found if cell.included] == [D, "image:a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("suite: quick", "m.yaml: the matrix has no cells; give"),
        (GRID + "exclude: {torch: 2}", "`exclude` removes them all"),
        ("cuda: 12.8", "no torch; add a torch value, in a matrix file or with --torch"),
        (GRID + "include: {cuda: 12.6}", "m.yaml:3: .*no torch; add a torch value$"),
        ("cuda: '>=99'\ntorch: 2.8", "no known cuda version"),
    ],
)
def test_a_matrix_without_whole_cells_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        ids(text)


def test_two_wheels_never_pass_for_one_cell():
    wheels = [f"{folder}/torch-2.11.0-cp312-cp312-linux_x86_64.whl" for folder in "ab"]
    with pytest.raises(UsageError, match="rename one"):
        ids(json.dumps({"cuda": "13.0", "torch": wheels}))


def test_the_cell_limit():
    minors = [f"12.{n}" for n in range(1000)]
    with pytest.raises(UsageError, match="more than 100,000 cells"):
        ids(json.dumps(dict.fromkeys(["cuda", "cudnn", "torch"], minors)))


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (">=2.8", ["2.8", "2.9", "2.10", "3.0"]),
        (">=2.9,<3", ["2.9", "2.10"]),
        ("<=2.9", ["2.7", "2.8", "2.9"]),
        (">2.9", ["2.10", "3.0"]),
        (">2", ["3.0"]),
        (">=2.8,!=2.9", ["2.8", "2.10", "3.0"]),
        ("~=2.9", ["2.9", "2.10"]),
        (">=2.8,<2.9.1", ["2.8", "2.9.0"]),
    ],
)
def test_a_range_gives_the_newest_patch_of_each_minor(wanted, expected):
    released = ["2.10.0", "2.7.0", "2.7.1", "2.8.0", "2.9.0", "2.9.1", "3.0.0"]
    found = expand.expand(matrix(f"cuda: 13.0\ntorch: '{wanted}'"), lambda _: released)
    assert [cell.torch for cell in found] == expected


@pytest.mark.parametrize(
    ("axis", "values", "expected"),
    [
        ("cuda", [">=12.4,<13"], ["12.4", "12.5", "12.6", "12.8", "12.9"]),
        ("cudnn", ["bundled", ">=9.19,<=9.21", "9.20"], ["bundled", "9.19", "9.20", "9.21"]),
        ("python", [">=3.9,<3.12"], ["3.9", "3.10", "3.11"]),
        ("os", [">=22.04,<26"], ["ubuntu22.04", "ubuntu24.04"]),
    ],
)
def test_ranges_on_the_other_axes(axis, values, expected):
    found = cells(json.dumps({"cuda": "13.0", "torch": "2.11", axis: values}))
    assert [getattr(cell, axis) for cell in found] == expected


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ([], [A, B, C, D]),
        ([D, A], [A, D]),
        (["cuda13*"], [C, D]),
        (["cuda=cu128, pytorch=2.11"], [B]),
        (["torch=2.1"], [A, C]),
    ],
)
def test_only(patterns, expected):
    assert [cell.id for cell in expand.select(cells(GRID), patterns)] == expected


@pytest.mark.parametrize(
    ("pattern", "fix"),
    [
        ("cuda11*", "matches no cell"),
        ("cuba=12", "did you mean 'cuda'"),
        ("cuda=new", "a version such as"),
        ("cuda=12.8,cuda=13.0", "repeat --only"),
        ("torch=>=2.8", "repeat --only"),
    ],
)
def test_a_bad_only_is_refused_even_beside_a_good_one(pattern, fix):
    with pytest.raises(UsageError, match=fix):
        expand.select(cells(GRID), [A, pattern])


CHOICES = {"cuda": ["12.1", "12.10", "13.0"], "torch": ["2.1", "2.10", "2.11"], "python": ["3.1", "3.10", "3.12"]}
ONE = {axis: st.sampled_from(values) for axis, values in CHOICES.items()}
MANY = {axis: st.lists(one, min_size=1, unique=True) for axis, one in ONE.items()}
grids = st.fixed_dictionaries({axis: MANY[axis] for axis in ("cuda", "torch")}, optional={"python": MANY["python"]})
rows = st.lists(st.fixed_dictionaries({}, optional=ONE).filter(bool), max_size=3)


def jobs_on_github(axes, exclude, include):
    jobs = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    jobs = [job for job in jobs if not any(row.items() <= job.items() for row in exclude)]
    added = []
    for row in include:
        fitting = [job for job in jobs if all(job[key] == row[key] for key in row if key in axes)]
        for job in fitting:
            job.update(row)
        added += [] if fitting else [row]
    return jobs + added


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(grids, rows, rows)
def test_expansion_follows_github_actions(axes, exclude, include):
    text, jobs = json.dumps({**axes, "exclude": exclude, "include": include}), jobs_on_github(axes, exclude, include)
    if not jobs or not all({"cuda", "torch"} <= job.keys() for job in jobs):
        with pytest.raises(UsageError):
            cells(text)
        return
    found = cells(text)
    assert {frozenset(cell.requested.items()) for cell in found} == {
        frozenset({**job, "cudnn": "bundled"}.items()) for job in jobs
    }
    assert all(expand.select(found, [cell.id]) == [cell] for cell in found)


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(grids)
def test_ids_depend_on_neither_order_nor_spelling(axes):
    other = {f"{axis.upper()}-version": [f"v{v}" for v in reversed(axes[axis])] for axis in reversed(axes)}
    assert sorted(ids(json.dumps(other))) == sorted(ids(json.dumps(axes)))
