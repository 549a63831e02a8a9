"""Real stacks get the answers that are expected of them, from the listings that capture.py has kept."""

import pytest

from tests.stacks import listings, scorecard
from tests.stacks.cases import DRIVERS, GPUS, Answer, driver_version, stacks
from validator import api
from validator.binaries.model import Inventory
from validator.judging import binaries, device_code
from validator.judging.facts import Facts
from validator.judging.hosts import described
from validator.judging.installation import Installation, Policy
from validator.model import CellResult, Finding


@pytest.mark.parametrize("name", stacks())
def test_a_stack_gets_its_answer_on_every_host(name):
    stack = stacks()[name]
    found = scorecard.results(stack)
    wrong = scorecard.misses(stack, found)
    assert not wrong, scorecard.explained(stack, found, wrong)


@pytest.mark.parametrize(
    ("expected", "verdict", "cause", "mistake"),
    [
        ((), "pass", None, None),
        ((), "unverified", None, "no verdict"),
        ((), "limited", "ptx", "needless limit"),
        (("pass", "limited"), "fail", "ptx", "false fail"),
        (("limited", "fail"), "pass", None, "false pass"),
        (("fail",), "limited", "ptx", "too mild"),
        (("fail",), "fail", "driver", "wrong cause"),
        (("fail",), "fail", "ptx", None),
    ],
)
def test_the_scorecard_tells_each_kind_of_mistake(expected, verdict, cause, mistake):
    answers = [Answer(expected, ["ptx"], "why", "source")] if expected else []
    causes = [Finding(id=cause, blame="combination", summary="", fix="")] if cause else []
    assert scorecard.miss(answers, CellResult(id="it", verdict=verdict, causes=causes)) == mistake


@pytest.mark.parametrize(
    ("name", "cuda", "torch"),
    [("transformers", "13.0", "2.16.0"), ("cupy", "13.0", "2.14.1"), ("easyocr", "12.8", "2.8.0")],
)
def test_the_tables_agree_with_the_files_of_a_real_torch(name, cuda, torch):
    def answer(cell):
        return cell.verdict, [cause.id for cause in cell.causes if cause.id != "benign-arch-warning"]

    matrix = api.parse_matrix(f"{{cuda: '{cuda}', torch: '{torch}', suite: quick}}")
    planned = api.plan(matrix, gpu=GPUS, driver="580.95.05", backend="local", offline=True).cells
    audited = scorecard.results(stacks()[name])
    assert list(map(answer, planned)) == [answer(audited[gpu, "new"]) for gpu in GPUS]


@pytest.mark.parametrize(
    ("name", "host", "remedy"),
    [
        ("nvjitlink-older-than-cusparse", ("A100", "new"), ("pin", "nvidia-nvjitlink-cu12>=12.8")),
        ("xformers-for-older-torch", ("A100", "new"), ("other-build", "xformers")),
        ("faster-whisper-alone", ("A100", "new"), ("add", "nvidia-cublas-cu12")),
        ("faster-whisper", ("H100", "old"), ("move-driver", "570")),
        ("diffusers", ("A100", "old"), ("pin", "torch==2.10.0", "torchvision==0.25.0")),
    ],
)
def test_the_first_remedy_is_one_for_a_user_of_wheels(name, host, remedy):
    first = scorecard.results(stacks()[name])[host].causes[0].remedies[0]
    assert (first.action, *(first.values or first.names)) == remedy


@pytest.mark.parametrize("name", ["vllm", "vllm-0.19", "sglang", "whisperx", "ngc-pytorch", "vllm-openai-lmcache"])
def test_what_a_report_keeps_of_a_stack_gives_the_same_answers(name):
    def faults(installation, facts):
        found = [*binaries.problems(installation, "x86_64"), *device_code.problems(installation, facts)]
        return {(p.cause, p.file, p.weight) for p in installation.weigh(found, facts) if not p.is_note}

    whole = listings.subject(stacks()[name], listings.load(name)).installation
    recorded = binaries.for_the_report(whole, ())
    kept = Installation(Inventory.from_json(recorded), Policy(named=recorded["named"]))
    hosts = [described(gpu, driver_version(gpu, age), gpu, None) for gpu in GPUS for age in DRIVERS]
    places = [Facts.of(host, host.gpus[0]) for host in hosts]
    assert [faults(kept, place) for place in places] == [faults(whole, place) for place in places]
