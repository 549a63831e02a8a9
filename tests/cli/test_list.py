import json

import pytest

from validator.cli import inputs
from validator.cli.flags import Cells, Checks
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
    assert inputs.matrix_from(Cells()).axes["cuda"] == ("12.8", "13.0")
    assert inputs.matrix_from(Cells(image=["app"])).axes == {"image": ("app",)}
    file.unlink()
    with pytest.raises(UsageError, match=r"there is no matrix\.yaml"):
        inputs.matrix_from(Cells())


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        (["2.8, v2.9", "2.8"], ("2.8", "2.9")),
        ([">=2.8,<2.10"], (">=2.8,<2.10",)),
        (["2.4,>=2.8, <2.10,latest"], ("2.4", ">=2.8,<2.10", "latest")),
    ],
)
def test_commas_in_a_flag(flags, values):
    assert inputs.matrix_from(Cells(torch=flags)).axes == {"torch": values}


@pytest.mark.parametrize("flag", ["9,24", "bundled,9,24", "9,24,0"])
def test_a_decimal_comma_in_a_flag_is_refused(flag):
    with pytest.raises(UsageError, match=r"--cudnn: .*write 9\.24"):
        inputs.matrix_from(Cells(cudnn=[flag]))


def test_flags_win_over_the_files_settings(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    site = ["index-url=https://mirror.test/simple?a=b", "wheelhouse=w"]
    matrix = inputs.with_settings(inputs.matrix_from(Cells(file)), site)
    matrix = inputs.with_checks(matrix, Checks("full", ["PTX,ptx"], timeout=5))
    assert (matrix.site.index_url, matrix.site.wheelhouse) == ("https://mirror.test/simple?a=b", str(file.parent / "w"))
    assert (matrix.require, matrix.suite, matrix.timeout) == (("ptx",), "full", 5)


@pytest.mark.parametrize(
    ("pair", "fix"),
    [("weelhouse=w", "did you mean 'wheelhouse'"), ("network", "network=VALUE"), ("index_url=mirror", "https://")],
)
def test_a_bad_setting(pair, fix):
    with pytest.raises(UsageError, match=fix):
        inputs.with_settings(Matrix("flags"), [pair])


def test_list_takes_images_as_run_does(cli):
    assert "image:app:1" in cli("list", "--image", "app:1").stdout


def test_a_package_is_an_axis_on_the_command_line(cli):
    flags = ("--cuda", "12.8", "--versions", "ONNXRuntime_GPU=1.26,1.32", "--only", "onnxruntime-gpu=1.32")
    [cell] = json.loads(cli("list", *flags, "--format", "json").stdout)["cells"]
    assert (cell["id"], cell["requested"]["versions"]) == ("cuda12.8-onnxruntime-gpu1.32", {"onnxruntime-gpu": "1.32"})


def test_versions_add_up_and_take_extras_and_ranges():
    matrix = inputs.matrix_from(Cells(versions=["jax[cuda12]==0.6", "jax=latest", "vllm>=0.19,<0.21"]))
    assert matrix.axes == {"jax": ("0.6", "latest"), "vllm": (">=0.19,<0.21",)}
    assert matrix.axis_extras == {"jax": "[cuda12]"}


@pytest.mark.parametrize("text", ["vllm", "vllm=", "=1.0", "vllm=new", "torch=2.8", "vllm=0,19"])
def test_bad_versions_name_their_flag(text):
    with pytest.raises(UsageError, match="--versions"):
        inputs.matrix_from(Cells(versions=[text]))


def test_packages_add_to_those_of_the_file(file):
    file.write_text("cuda: 12.8\npackages: [numpy]\n")
    matrix = inputs.matrix_from(Cells(file, packages=["cupy-cuda12x>=13,<15"]))
    texts = [package.text for extras in matrix.extras for package in extras.packages]
    assert texts == ["numpy", "cupy-cuda12x>=13,<15"]
