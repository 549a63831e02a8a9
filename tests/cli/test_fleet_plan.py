"""`plan` for several hosts."""

import json
import re

import pytest

from validator.commands.hosts import HostChoice
from validator.commands.plan import plan
from validator.matrix import reader
from validator.plan import fleets
from validator.reports import formats
from validator.util.tasks import Silence

FLEET = {"t4": ("T4", "535"), "a10g": ("A10G", "550"), "h100": ("H100", "580"), "b200": ("B200", "580")}
# The forward-compatibility libcuda of CUDA 13.0 takes neither of these older drivers.
DIVIDED = FLEET | {"t4": ("T4", "545"), "a10g": ("A10G", "560")}
SPLIT = "cuda: [12.6, 13.0]\ntorch: [2.10]\nsuite: quick\n"


@pytest.fixture
def matrix(tmp_path):
    def write(axes, hosts=FLEET):
        targets = [{"name": name, "gpu": gpu, "driver": driver} for name, (gpu, driver) in hosts.items()]
        (tmp_path / "matrix.yaml").write_text(f"{axes}targets: {json.dumps(targets)}\n")
        return tmp_path / "matrix.yaml"

    return write


def planned(path):
    return plan(reader.read(path), HostChoice(), Silence(), offline=True)


def words(report, form="table"):
    return " ".join(formats.render(report, form).split())


def test_with_no_cell_for_all_it_gives_two_images_or_an_upgrade_that_really_makes_it_one(cli, matrix):
    matrix(SPLIT, DIVIDED)
    answer = json.loads(cli("plan", "--offline", "--format", "json").stdout)["fleet"]
    assert (answer["suits_all"], answer["best"]["cell"], answer["unserved"]) == (False, "cuda12.6-torch2.10", [])
    assert [(image["cell"], list(image["verdicts"])) for image in answer["fewest_images"]] == [
        ("cuda12.6-torch2.10", ["t4", "a10g", "h100"]),
        ("cuda13.0-torch2.10", ["b200"]),
    ]
    upgrade = answer["upgrade"]
    assert upgrade["moves"] == [{"host": "t4", "driver": "580"}, {"host": "a10g", "driver": "580"}]
    after = planned(matrix(SPLIT, FLEET | {"t4": ("T4", "580"), "a10g": ("A10G", "580")})).fleet
    assert (after.best.cell, after.best.verdicts, after.upgrade) == (upgrade["cell"], upgrade["verdicts"], None)
    assert not planned(matrix(SPLIT, FLEET | {"t4": ("T4", "560"), "a10g": ("A10G", "580")})).fleet.suits_all


@pytest.mark.parametrize("columns", [80, 120])
def test_one_grid_has_each_cause_once_and_ends_with_the_answer(cli, matrix, columns):
    causes = {cause.id for cell in planned(matrix(SPLIT, DIVIDED)).cells for cause in cell.causes}
    text = cli("plan", "--offline", env={"COLUMNS": str(columns)}).stdout
    answer = " ".join(text.partition("No cell suits every host.")[2].split())
    assert "Best candidate to measure: cuda12.6-torch2.10." in answer
    assert "move t4 and a10g to driver 580 or later" in answer
    assert len(re.findall(r"^cell +t4 +a10g +h100 +b200$", text, re.M)) == 1
    assert len(causes) > 3
    assert {text.count(cause) for cause in causes} == {1}
    assert columns - 20 < max(map(len, text.splitlines())) <= columns
    assert " ".join(cli("plan", "--offline", "--details").stdout.split()).count("cause: driver-too-old") == 2


def test_a_cell_that_works_everywhere_is_chosen_and_its_limits_have_a_way_out(matrix):
    text = words(planned(matrix("cuda: [12.6, 12.8, 13.0]\ntorch: [2.9, 2.10]\nsuite: quick\n")))
    assert "The smallest driver upgrade that lifts the limits: move t4 and a10g to driver 570 or later." in text
    assert text.endswith(
        "Best candidate to measure: cuda12.8-torch2.10. "
        "By prediction it passes on h100 and b200, and is limited on t4 and a10g."
    )


def test_a_gpu_is_never_sent_to_a_driver_that_has_dropped_it(matrix):
    report = planned(matrix("cuda: [13.1]\ntorch: [2.11]\n", {"old": ("V100", "550"), "new": ("B200", "590")}))
    assert (report.fleet.upgrade, report.fleet.unserved) == (None, ["old"])
    assert "No cell of this matrix works on old. No driver upgrade would" in words(report)


def test_an_image_that_was_not_read_is_never_said_to_suit(matrix):
    report = planned(matrix("images: [example.test/app:1]\n"))
    assert (report.fleet.suits_all, report.fleet.upgrade) == (False, None)
    assert "it is unverified on every host" in words(report)


def test_nothing_is_claimed_about_upgrades_where_the_drivers_are_not_known(matrix):
    text = words(plan(reader.read(matrix(SPLIT)), HostChoice(gpus=["V100", "B200"]), Silence(), offline=True))
    assert "it takes 2 images" in text
    assert "upgrade" not in text


def test_one_host_needs_no_answer_and_a_fleet_can_have_no_candidate(matrix):
    assert planned(matrix(SPLIT, {"h100": FLEET["h100"]})).fleet is None
    assert words(planned(matrix("cuda: [13.0]\ntorch: [2.6]\n"))).endswith("No cell is predicted to work on any host.")


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_pages_carry_the_answer_with_host_names_as_text(matrix, form):
    text = words(planned(matrix(SPLIT, {"<b>old": DIVIDED["t4"], "b200": FLEET["b200"]})), form)
    assert "The smallest driver upgrade that makes one image enough" in text
    assert "<b>old" not in text


WIDE = "cuda: [11.8, 12.6, 12.8, 13.0]\ntorch: [2.4, 2.7, 2.9, 2.11]\ncudnn: [bundled, 9.1, 9.15]\nsuite: full\n"
MIXED = FLEET | {"p100": ("P100", "470"), "desk": ("RTX 4090", "550")}


def test_a_fix_names_the_hosts_that_it_would_break(matrix):
    fixes = {(cell.host, cause.id, cause.fix) for cell in planned(matrix(WIDE, MIXED)).cells for cause in cell.causes}

    def all_say(host, cause, text):
        found = [fix for where, what, fix in fixes if (where, what) == (host, cause)]
        return found and all(text in fix for fix in found)

    assert all_say("t4", "ptx-unsupported-toolchain", "But CUDA 12.2 would break b200")
    assert all_say("desk", "forward-compat-unsupported-gpu", "But CUDA 12.4 would break b200")
    assert all_say("p100", "driver-too-old", "CUDA 11.4 would break h100, b200 and desk")
    assert all_say("b200", "nvrtc-arch-unsupported", "CUDA 12.8 does not start on the driver of p100")
    assert all_say("b200", "nvrtc-arch-unsupported", "CUDA 12.8 is newer than the drivers of t4, a10g and desk")
    assert all_say("b200", "arch-not-in-wheel", "has no kernels for p100")
    assert all_say("h100", "cudnn-version-incompatible", "cuDNN 9.11 and later do not run on p100")
    # A new cause must be given its place in side_effects.py, unless its fix is the same for every host.
    weighed = fleets.FOR_THE_DRIVER | fleets.FOR_THE_GPU | fleets.FOR_CUDNN | {"arch-not-in-wheel"}
    assert {cause for _, cause, _ in fixes} - weighed <= {
        "no-matching-wheel",
        "triton-no-c-compiler",
        "benign-arch-warning",
        "needs-forward-compat",
    }


def test_a_fix_that_harms_no_other_host_has_no_warning(matrix):
    report = planned(matrix(SPLIT, {name: FLEET[name] for name in ("t4", "h100")}))
    fixes = [cause.fix for cell in report.cells for cause in cell.causes]
    assert fixes
    assert not any("But" in fix for fix in fixes)


def test_a_long_grid_keeps_the_best_cells_and_says_so(matrix):
    report = planned(matrix(WIDE))
    text = formats.render(report, "table")
    rows = set(re.findall(r"^(cuda\S+)  ", text, re.M))
    assert {report.fleet.best.cell, *report.fleet.ranking[:30]} <= rows
    assert f"These are the best {len(rows)} of 48 cells." in text
