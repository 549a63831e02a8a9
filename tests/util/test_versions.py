import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from validator.util import versions

seeded = settings(derandomize=True, deadline=None, database=None)
numbers = st.sampled_from([0, 1, 2, 9, 10, 11, 100])
tuples = st.lists(numbers, min_size=1, max_size=4).map(tuple)
triples = st.tuples(numbers, numbers, numbers)


def dotted(parts):
    return ".".join(map(str, parts))


@pytest.mark.parametrize(
    ("text", "parts"), [("2.10.0+cu128", (2, 10, 0)), ("2.17.0.dev20261224", (2, 17, 0)), ("latest", ()), ("", ())]
)
def test_parts_are_the_leading_numbers(text, parts):
    assert versions.parts(text) == parts


@pytest.mark.parametrize(
    ("prefix", "version", "matches"),
    [
        ("2.11", "2.11.0", True),
        ("2.1", "2.11.0", False),
        ("2.11.0", "2.11", False),
        ("2.8", "2.8.0+cu126", True),
        ("2.8+cu126", "2.8.0+cu126", True),
        ("2.8+cu128", "2.8.0+cu126", False),
        ("2.8.0+cu126", "2.8.0", False),
        ("2.8.0", "2.8.0rc1", False),
        ("latest", "2.8.0", False),
    ],
)
def test_matching(prefix, version, matches):
    assert versions.matches(prefix, version) is matches


@seeded
@given(tuples, tuples)
def test_a_prefix_matches_by_whole_components(prefix, version):
    assert versions.matches(dotted(prefix), dotted(version)) == (version[: len(prefix)] == prefix)


@seeded
@given(tuples, st.integers(1, 4))
def test_a_version_matches_its_own_beginning(version, length):
    assert versions.matches(versions.trim(dotted(version), length), dotted(version))


@seeded
@given(st.lists(triples, min_size=1))
def test_newest_agrees_with_packaging(found):
    assert versions.newest(map(dotted, found)) == max(map(dotted, found), key=Version)


@seeded
@given(st.sampled_from(["<", "<=", ">", ">=", "==", "!=", "~="]), triples, triples)
def test_a_full_bound_agrees_with_packaging(sign, bound, version):
    wanted = sign + dotted(bound)
    assert versions.within(wanted, dotted(version)) == (dotted(version) in SpecifierSet(wanted))


@seeded
@given(tuples, triples)
def test_a_version_is_below_a_bound_or_above_it_or_matches_it(bound, version):
    bound, version = dotted(bound[:3]), dotted(version)
    places = [versions.within(f"{sign}{bound}", version) for sign in "<>"] + [versions.matches(bound, version)]
    assert places.count(True) == 1


@pytest.mark.parametrize(("cuda", "build"), [("12.8", "cu128"), ("13.0", "cu130"), ("9.2", "cu92")])
def test_builds_and_toolkits_name_each_other(cuda, build):
    assert (versions.build_of(f"{cuda}.1"), versions.cuda_of(build)) == (build, cuda)
