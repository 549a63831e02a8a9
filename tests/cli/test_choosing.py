import json

import pytest

from tests.support import fakes
from tests.support.builders import cell, report
from tests.support.served import IndexWithImages

H100 = ("--driver", "580.178.04", "--gpu", "H100", "--arch", fakes.ARCH)
IMAGES = {
    "13.0.7-runtime-ubuntu24.04": {"NVIDIA_REQUIRE_CUDA": "cuda>=13.0"},
    "13.0.7-cudnn-runtime-ubuntu24.04": {"NV_CUDNN_VERSION": "9.14.0.64-1"},
    "13.1.0-runtime-ubuntu24.04": {"NVIDIA_REQUIRE_CUDA": "cuda>=13.1"},
}


@pytest.fixture
def index(tmp_path):
    with IndexWithImages(fakes.stack(tmp_path / "wheels"), IMAGES) as served:
        yield served


def planned(cli, *args):
    done = cli("plan", *args, "--format", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def verdicts(plan):
    return {c["id"]: " ".join([c["verdict"], *(cause["id"] for cause in c["causes"])]) for c in plan["cells"]}


@pytest.mark.parametrize(
    ("driver", "gpu"),
    [("535.104.05", "A100"), ("580.95.05", "RTX 5090"), ("470.256.02", "T4"), ("580", "GTX 1080"), ("580", "GH200")],
)
def test_init_writes_cells_that_suit_the_host(cli, driver, gpu):
    assert cli("init", "--driver", driver, "--gpu", gpu).returncode == 0
    plan = planned(cli, "--offline", "--suite", "quick")
    assert [host["driver"] for host in plan["hosts"]] == [driver]
    assert set(verdicts(plan).values()) == {"pass"}


def test_a_fleet_becomes_targets_and_each_is_planned(cli):
    assert cli("init", "--driver", "535", "--gpu", "A100", "--driver", "580", "--gpu", "5090").returncode == 0
    plan = planned(cli, "--offline")
    assert [target["gpu"] for target in plan["targets"]] == ["A100", "5090"]
    assert {(c["gpu"], c["verdict"]) for c in plan["cells"]} == {("A100", "limited"), ("5090", "pass")}


def test_init_keeps_an_existing_file(cli, tmp_path):
    (tmp_path / "matrix.yaml").write_text("mine")
    assert (cli("init", *H100).returncode, (tmp_path / "matrix.yaml").read_text()) == (2, "mine")
    assert cli("init", *H100, "--force").returncode == 0


def test_init_chooses_among_what_a_site_offers(cli, index):
    assert cli("init", *H100, *index.flags).returncode == 0
    assert list(verdicts(planned(cli))) == ["cuda13.0-torch2.11", "cuda13.0-torch2.14"]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["init", "--driver", "535", "--gpu", "RTX 5090"], "needs 570"),
        (["init", *H100, "--set", "index_url=https://me:secret@mirror.test"], "would write a secret"),
        (["init", "no/such/folder.yaml", *H100], "cannot write"),
        (["init", "--gpu", "Radeon"], "unknown GPU"),
        (["init", "--driver", "12.8"], "not a driver's version"),
        (["init", "--gpu", "T4", "--arch", "ppc"], "x86_64 or aarch64"),
        (["init", *["--gpu", "T4"] * 3, *["--driver", "535"] * 2], "one --driver for each --gpu"),
        (["recommend"], "cannot read the report"),
    ],
)
def test_bad_input(cli, args, words):
    done = cli(*args)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


@pytest.mark.parametrize("form", ["table", "json", "markdown", "csv", "junit", "html"])
def test_every_format_says_predicted(cli, form):
    done = cli("plan", "--cuda", "13.0", "--torch", "2.11", *H100, "--offline", "--format", form)
    assert "predicted" in done.stdout.lower()


def test_only_gate_makes_a_predicted_failure_an_exit_status(cli):
    args = ("plan", "--cuda", "13.0", "--torch", "2.11", "--driver", "535", "--gpu", "RTX 3090", "--offline")
    assert [cli(*args).returncode, cli(*args, "--gate").returncode] == [0, 1]


def test_online_ranges_locks_and_images_come_from_the_site(cli, index):
    axes = ("--cuda", ">=13", "--torch", ">=2.12", "--cudnn", "bundled,9.20,9.5,image")
    plan = planned(cli, *axes, *H100, *index.flags, "--suite", "quick", "--attach", "hook")
    found = verdicts(plan)
    assert len(found) == 8
    assert found["cuda13.0-torch2.14"] == "pass"
    assert found["cuda13.1-torch2.14"] == "fail image-requires-newer-driver ptx-unsupported-toolchain"
    assert found["cuda13.0-cudnn9.20-torch2.14"] == "fail cudnn-version-incompatible"
    assert found["cuda13.0-cudnn-image-torch2.14"] == "fail cudnn-version-incompatible"
    assert found["cuda13.0-cudnn9.5-torch2.14"] == "skip no-matching-wheel cudnn-version-incompatible"
    first = plan["cells"][0]
    assert first["resolved"]["image"].endswith("/cuda:13.0.7-runtime-ubuntu24.04")
    assert first["resolved"]["digest"] and first["resolved"]["download_bytes"]
    assert "1.5 GB of image" in first["notes"][-1]
    assert index.downloads == []


def test_offline_asks_nobody_and_a_silent_site_falls_back(cli, index):
    args = ("--cuda", "13.0", "--torch", ">=2.15", *H100, *index.flags, "--suite", "quick")
    offline = planned(cli, *args, "--offline")
    assert index.requests == []
    index.fail("", status=401)
    fallen = planned(cli, *args)
    assert verdicts(fallen) == verdicts(offline) == {"cuda13.0-torch2.15": "pass", "cuda13.0-torch2.16": "pass"}
    assert "built-in facts" in fallen["cells"][0]["notes"][0]


def test_recommend(cli, tmp_path):
    (tmp_path / "run.json").write_text(report(cell(), cell(axes={"torch": "2.10.0"})).to_json())
    advice = json.loads(cli("recommend", "run.json", "--format", "json").stdout)
    assert [c["id"] for c in (advice["recommended"], *advice["runners_up"])] == [
        "cuda13.0-torch2.11.0",
        "cuda13.0-torch2.10.0",
    ]
    assert cli("recommend", "run.json").stdout.startswith("Ship cuda13.0-torch2.11.0 (pass)")
    assert cli("recommend", "run.json", "--require", "compile").returncode == 1


def test_a_plan_recommends_nothing(cli, tmp_path):
    plan = planned(cli, "--cuda", "13.0", "--torch", "2.11", *H100, "--offline")
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    done = cli("recommend", "plan.json")
    assert (done.returncode, done.stdout) == (3, "")


def test_a_recommendation_beside_a_cell_that_ended_in_an_error_is_not_final(cli, tmp_path):
    (tmp_path / "run.json").write_text(report(cell("error"), cell(axes={"torch": "2.10.0"})).to_json())
    done = cli("recommend", "run.json")
    assert (done.returncode, done.stdout.startswith("Ship cuda13.0-torch2.10.0")) == (3, True)
    assert cli("recommend", "run.json", "--allow-incomplete").returncode == 0
