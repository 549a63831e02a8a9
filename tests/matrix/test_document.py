"""Files as people save them give the clean file's result, or a message that names the cause."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.matrices import ids
from validator.matrix import document, expand, reader
from validator.util.errors import UsageError

CLEAN = 'cuda: [12.8, 13.0]\ntorch:\n  - "2.10"\n'
IDS = ["cuda12.8-torch2.10", "cuda13.0-torch2.10"]


@pytest.fixture
def load(tmp_path):
    def ids_in(data):
        (tmp_path / "m.yaml").write_bytes(data)
        return [cell.id for cell in expand.expand(reader.read(tmp_path / "m.yaml"))]

    return ids_in


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings_and_line_ends(load, encoding, newline):
    assert load(CLEAN.replace("\n", newline).encode(encoding)) == IDS


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace('"', ""),
        CLEAN.replace('"2.10"', "\u201c2.10\u201d"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace("12.8", "12.8\u200b"),
        CLEAN.replace('"2.10"', "!!float 2.10"),
        f"---\n{CLEAN}---\n",
        f"{CLEAN}settings:\ninclude: null\nexclude: []\nexpect: ~\n",
        '{"matrix": {"cuda": [12.8,13.0], "torch": 2.10}}',
        "matrix:\n  <<: {cuda: [12.8, 13.0], pytorch: 2.4}\n  torch: 2.10",
        "torch: &new 2.10\ncuda: 12.8\ninclude: {cuda: 13.0, torch: *new}",
    ],
)
def test_forms_of_the_same_file(text):
    assert ids(text) == IDS


@pytest.mark.parametrize(
    ("text", "line", "fix"),
    [
        ("", 1, "empty"),
        ("# only a comment\n", 1, "empty"),
        ("cuda: 12.8\ntorch:\n\t- 2.8\n", 3, "tabs"),
        ("cuda: 12.8\ntorch: 2.8\ncuda: 13.0\n", 3, "given twice.*m.yaml:1"),
        ("torch: 2.8\npytorch: 2.9\n", 2, "given twice"),
        ("cuda: 12.8\ncudnn: [9,10]\n", 2, "write 9.10"),
        ("cuda: 12.8\nexclude:\n  - {cuda: 12,8}\n", 3, "write 12.8"),
        ("cuda: 12.8\ntorch: >=2.8\n", 2, "in quotes"),
        ("cuda: 12.8\ntorch: [>=2.8]\n", 2, "in quotes"),
        ("cuda: 12.8\ntorch: !=2.8\n", 2, "in quotes"),
        ("cuda: [12.8\ntorch: 2.8\n", 2, "brackets"),
        ("cuda: 12.8\n---\ntorch: 2.8\n", 3, "remove the `---`"),
        ("```yaml\ncuda: 12.8\n```\n", 1, "Markdown fences"),
        ("cuda: 12.8\nos: null\n", 2, "no values"),
        ("cuda: 12.8\ntorch: 2.8\x07\n", 2, "not valid YAML"),
        ("- cuda: 12.8\n", 1, "`key: value` pairs"),
    ],
)
def test_a_mistake_names_its_line_and_fix(text, line, fix):
    with pytest.raises(UsageError, match=f"^m.yaml:{line}: .*{fix}"):
        ids(text)


def test_another_encoding_is_named(load):
    with pytest.raises(UsageError, match=r"m.yaml:4: .*save the file as UTF-8"):
        load(f"{CLEAN}# café\n".encode("cp1252"))


@pytest.mark.parametrize("name", ["absent.yaml", "."])
def test_a_file_that_cannot_be_read(tmp_path, name):
    with pytest.raises(UsageError, match="cannot read the matrix file"):
        reader.read(tmp_path / name)


def test_the_size_limit(load):
    full = CLEAN.encode().ljust(document.MAX_BYTES, b"#")
    assert load(full) == IDS
    with pytest.raises(UsageError, match="at most 2 MB"):
        load(full + b"#")


def test_the_nesting_limit():
    with pytest.raises(UsageError, match="nested more than 32"):
        ids("cuda: " + "[" * 100_000 + "]" * 100_000)


@pytest.mark.parametrize(
    "text",
    ["cuda: &a [*a]", "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))],
    ids=["endless", "exponential"],
)
def test_the_limit_on_aliases(text):
    with pytest.raises(UsageError, match="aliases included"):
        ids(text)


PIECES = [*"[]{},-?&*!|'\"\n\t", ": ", "\n  ", "- ", "<<", "a", "12.8", "~", '">=2"', "cuda", "torch", "include", "env"]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.integers(0, len(CLEAN)), st.lists(st.sampled_from(PIECES), max_size=8))
def test_a_damaged_file_gives_cells_or_a_message(place, pieces):
    try:
        assert ids(CLEAN[:place] + "".join(pieces) + CLEAN[place:])
    except UsageError as error:
        assert str(error).startswith("m.yaml:")
