import json

import pytest

from tests.solving.conftest import TAG
from tests.support import fakes
from validator import api
from validator.solving import search


def only(answer):
    assert (answer.exit_code, len(answer.solutions)) == (0, 1), answer
    return answer.solutions[0]


def test_an_old_driver_holds_a_package_back_and_the_answer_names_the_upgrade(solve, index):
    found = only(solve("server", on="A10G@550 H100@580"))
    assert (found.verdict, found.install[:2]) == ("pass", ["server==1.0", "torch==2.10.0"])
    assert (found.image, found.python) == ("nvidia/cuda:12.4.1-runtime-ubuntu22.04", "3.12")
    [held] = found.held_back
    assert (held.package, held.newest, held.cause, held.host) == ("server", "2.0", "driver-too-old", "A10G on 550")
    assert [(move.host, move.driver) for move in held.drivers] == [("A10G on 550", "580")]
    assert index.bytes_served < 1 << 20  # Each torch has 3 MB that the tables describe.


def test_only_the_bytes_tell_which_release_has_ptx_that_the_driver_compiles(solve):
    assert only(solve("jitted", on="H100@580")).pins["jitted"] == "1.2"
    found = only(solve("jitted", on="H100@535"))
    assert (found.pins["jitted"], found.held_back[0].cause) == ("1.1", "ptx-unsupported-toolchain")


def test_a_second_answer_reads_no_wheel_again(solve, index):
    first = solve("ext", on="A100@550")
    index.requests.clear()
    assert solve("ext", on="A100@550") == first
    assert [request.path for request in index.requests if request.path.endswith(".whl")] == []


@pytest.mark.parametrize(
    ("packages", "driver", "ext", "torch"),
    [(["ext"], 580, "2.0", "2.14.1"), (["ext"], 550, "1.0", "2.10.0"), (["torch<2.14", "ext"], 580, "1.0", "2.10.0")],
)
def test_an_extension_is_held_against_the_symbols_of_its_torch(solve, packages, driver, ext, torch):
    pins = only(solve(*packages, on=f"A100@{driver}")).pins
    assert (pins["ext"], pins["torch"]) == (ext, torch)


def test_a_library_that_is_opened_and_not_required_is_added(solve):
    found = only(solve("speech", on="L4@550"))
    assert (found.verdict, found.library_path) == ("pass", ["nvidia/cublas/lib"])
    assert "nvidia-cublas-cu12==12.9.1" in found.install


def test_pytorchs_own_index_gives_a_newer_torch_where_it_has_a_build_that_suits(published, tmp_path):
    fakes.wheel(
        tmp_path,
        "torch",
        "2.14.1+cu126",
        {"torch/lib/libtorch_cuda.so": ""},
        tag=TAG.replace("py3-none", "cp312-cp312"),
    )
    with fakes.Index(published, {"whl/cu126": tmp_path}) as index:
        site = api.parse_matrix(f"cuda: 13.0\nindex_url: {index.url}\ntorch_index_url: {index.torch_url}")
        found = only(api.solve("torch", gpu="V100", driver="560", matrix=site))
    assert (found.pins["torch"], found.options) == ("2.14.1+cu126", [f"--extra-index-url={index.torch_url}/cu126"])


def test_hosts_that_share_no_stack_get_the_fewest_that_serve_them(solve):
    answer = solve("moving", on="V100@550 T4@550 B200@580")
    served = {found.pins["moving"]: found.hosts for found in answer.solutions}
    assert (answer.exit_code, served) == (1, {"1.0": ["V100 on 550", "T4 on 550"], "2.0": ["B200 on 580"]})


def test_without_an_answer_the_smallest_upgrade_is_named(solve):
    answer = solve("server==2.0", on="RTX4090@550")
    assert (answer.exit_code, answer.unserved, answer.causes[0].id) == (1, ["RTX4090 on 550"], "driver-too-old")
    assert [move.driver for move in answer.upgrade.moves] == ["580"]


def test_forward_compatibility_is_the_last_resort(solve):
    found = only(solve("server==2.0", on="A10G@550"))
    assert (found.verdict, found.cuda, found.causes[0].id) == ("limited", "13.0", "needs-forward-compat")


def test_cuda_code_that_comes_only_as_source_is_never_a_pass(solve):
    answer = solve("unbuilt", "torch", on="H100@580")
    assert (answer.exit_code, answer.solutions[0].verdict) == (3, "unverified")


def test_a_search_that_reaches_its_limit_does_not_deny_that_there_is_an_answer(solve, monkeypatch):
    monkeypatch.setattr(search, "MOST_LOCKS", 1)
    answer = solve("jitted", on="H100@535")
    assert (answer.exit_code, answer.gave_up, answer.solutions) == (3, True, [])


@pytest.mark.parametrize(
    ("packages", "words"),
    [
        (["servr"], "no package called servr"),
        (["server==9"], "they run from 1.0 to 2.0"),
        (["server==1.0", "torch==2.7.1"], "server.*1.0 requires torch==2.10.0; you asked for"),
        (["plain"], "none of these packages has GPU code"),
        (["server=1.0"], "is not a package"),
        ([], "name a package"),
    ],
)
def test_bad_input_is_refused_with_its_cause(solve, packages, words):
    with pytest.raises(api.UsageError, match=words):
        solve(*packages, on="H100@580")


@pytest.mark.parametrize("failing", ["/simple/torch/", r"server-1\.0.*whl$"])
def test_an_index_that_fails_is_not_taken_for_a_lack_of_answers(command, index, failing):
    index.fail(failing, status=401)
    done = command("solve", "server", "--gpu", "A10G", "--driver", "550")
    assert (done.returncode, done.stdout, "index-auth-failed" in done.stderr) == (3, "", True)


def test_a_server_without_ranges_gives_the_same_answer(solve, index):
    index.ranges = False
    assert only(solve("jitted", on="H100@535")).pins == {"jitted": "1.1"}


def test_what_is_written_out_is_planned_and_audited_alike(command, tmp_path):
    hosts = ("--gpu", "L4", "--driver", "550")
    assert command("solve", "speech", *hosts, "--out", "stack").returncode == 0
    assert "nvidia/cublas/lib" in (tmp_path / "stack/Dockerfile").read_text()
    audited = json.loads(command("audit", "stack/requirements.txt", *hosts, "--format", "json").stdout)
    assert audited["cells"][0]["verdict"] == "pass"
    assert [cell.cuda for cell in api.cells(api.load_matrix(tmp_path / "stack/matrix.yaml"))] == ["12.4"]
    assert command("solve", "speech", *hosts, "--out", "stack").returncode == 2


def test_a_long_history_is_searched_without_reading_every_release(solve, index):
    assert only(solve("prolific", on="V100@550")).pins == {"prolific": "1.7"}
    assert len({request.path for request in index.requests if request.path.endswith(".whl")}) < 16


def test_an_extension_that_does_not_require_torch_gets_one(solve):
    assert only(solve("shy", on="A100@550")).install[:2] == ["shy==1.0", "torch==2.10.0"]


def test_an_audit_and_the_solver_agree_on_a_cudnn_that_has_dropped_the_gpu(solve, site):
    [cell] = api.audit("onnxruntime-gpu==1.26.0", gpu="V100", driver="550", matrix=site).cells
    assert (cell.verdict, cell.causes[0].id) == ("fail", "cudnn-arch-dropped")
    assert only(solve("onnxruntime-gpu", on="V100@550")).pins["nvidia-cudnn-cu12"] == "9.10.2"


def test_what_a_known_library_imports_and_does_not_require_is_added(solve):
    assert only(solve("bitsandbytes", on="H100@580")).pins["packaging"] == "25.0"
