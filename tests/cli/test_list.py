import json

import pytest

from validator.cli import inputs
from validator.matrix.model import Matrix
from validator.util.errors import UsageError


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "matrix.yaml"
    path.write_text("cuda: [cu128, 13.0]\ntorch: 2.10\nindex_url: ${NOT_SET}\nexpect: {cuda: 12}\n")
    return path


def test_json_has_normalised_requests_and_no_verdicts(cli, file):
    done = cli("list", str(file), "--format", "json")
    assert done.returncode == 0, done.stderr
    assert [(cell["id"], cell["requested"], cell.get("verdict")) for cell in json.loads(done.stdout)["cells"]] == [
        (f"cuda{cuda}-torch2.10", {"cuda": cuda, "cudnn": "bundled", "torch": "2.10"}, None)
        for cuda in ("12.8", "13.0")
    ]


def test_flags_replace_an_axis_and_only_narrows(cli, file):
    done = cli("list", str(file), "--torch", "2.8,2.9", "--only", "cuda=13")
    listed = [line.split()[0] for line in done.stdout.splitlines() if line.startswith("cuda")]
    assert listed == ["cuda13.0-torch2.8", "cuda13.0-torch2.9"]


def test_a_mistake_exits_2_with_one_line(cli, file):
    file.write_text("cuda: 12.8\ntroch: 2.8\n")
    done = cli("list", str(file))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"error: {file}:2: unknown key 'troch' in the file; did you mean 'torch'?\n"


def test_the_default_file_is_read_only_without_flags(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    assert inputs.matrix_from(None, {"cuda": None}).axes["cuda"] == ("12.8", "13.0")
    assert inputs.matrix_from(None, {"image": ["app"]}).axes == {"image": ("app",)}
    file.unlink()
    with pytest.raises(UsageError, match=r"there is no matrix\.yaml"):
        inputs.matrix_from(None, {})


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        (["2.8, v2.9", "2.8"], ("2.8", "2.9")),
        ([">=2.8,<2.10"], (">=2.8,<2.10",)),
        (["2.4,>=2.8, <2.10,latest"], ("2.4", ">=2.8,<2.10", "latest")),
    ],
)
def test_commas_in_a_flag(flags, values):
    assert inputs.matrix_from(None, {"torch": flags}).axes == {"torch": values}


@pytest.mark.parametrize("flag", ["9,24", "bundled,9,24", "9,24,0"])
def test_a_decimal_comma_in_a_flag_is_refused(flag):
    with pytest.raises(UsageError, match=r"--cudnn: .*write 9\.24"):
        inputs.matrix_from(None, {"cudnn": [flag]})


def test_flags_win_over_the_files_settings(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    site = ["index-url=https://mirror.test/simple?a=b", "wheelhouse=w"]
    matrix = inputs.adjusted(inputs.matrix_from(file, {}), site, ["PTX,ptx"], "full", 5)
    assert (matrix.site.index_url, matrix.site.wheelhouse) == ("https://mirror.test/simple?a=b", str(file.parent / "w"))
    assert (matrix.require, matrix.suite, matrix.timeout) == (("ptx",), "full", 5)


@pytest.mark.parametrize(
    ("pair", "fix"),
    [("weelhouse=w", "did you mean 'wheelhouse'"), ("network", "network=VALUE"), ("index_url=mirror", "https://")],
)
def test_a_bad_setting(pair, fix):
    with pytest.raises(UsageError, match=fix):
        inputs.adjusted(Matrix("flags"), [pair])


def test_list_takes_images_as_run_does(cli):
    assert "image:app:1" in cli("list", "--image", "app:1").stdout
