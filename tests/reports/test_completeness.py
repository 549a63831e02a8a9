"""One answer to "is this all?", for `report`, `diff`, `recommend` and `build`."""

import pytest

from tests.support.builders import A100, cause, cell, host, lock, report
from validator import api
from validator.commands import build
from validator.model import Scope, TargetHost
from validator.reports import gates, merge
from validator.reports.ranking import NothingWorks, Unmeasured

IMAGE = {"image": "cuda:13", "image_pinned": "cuda@sha256:1"}
OTHER = host("other", A100, "535.104.05")


def named(cudnn):
    return cell(axes={"cudnn": cudnn}).id


def part(ran, of=("9.20", "9.24"), scope="matrix", **fields):
    cells = [cell(axes={"cudnn": cudnn}, scope=scope, resolved=lock(**IMAGE)) for cudnn in ran]
    return report(*cells, scopes=[Scope(id=scope, cells=[*map(named, of)])], **fields)


def both_shards(**fields):
    return [part(["9.20"], shards=["1/2"], **fields), part(["9.24"], shards=["2/2"], **fields)]


def changed(reports, name, **fields):
    """With these fields in each record of the cell `name`."""
    for one in reports:
        one.cells = [c.model_copy(update=fields) if c.id == named(name) else c for c in one.cells]
    return reports


ARM = host("arm", arch="aarch64")
STOPPED = part(["9.20", "9.24"])
STOPPED.cells[0].verdict, STOPPED.cells[0].causes = "error", [cause("interrupted")]
TARGETS = [TargetHost(name="new", gpu="H100", driver="580"), TargetHost(name="old", gpu="A100", driver="535")]
INCOMPLETE = {
    "one shard": ([part(["9.24"])], f"no result for {named('9.20')}"),
    "one shard twice": ([part(["9.24"]), part(["9.24"], on=host("second"))], "no result for"),
    "shards of two matrices": (
        [part(["9.24"], of=["9.24", "9.25"], scope="new", shards=["1/2"]), part(["9.24"], shards=["2/2"])],
        "different matrices",
    ),
    "shards from before and after an edit": ([part(["9.20"], scope="old"), part(["9.24"])], "after an edit"),
    "a kind of host with one shard": ([part(["9.20", "9.24"]), part(["9.24"], on=OTHER)], "on NVIDIA A100"),
    "a missing shard whose cell another CPU skips": (
        [*changed(both_shards(on=ARM), "9.20", verdict="skip"), both_shards()[1]],
        f"x86_64, in images., there is no result for {named('9.20')}",
    ),
    "a backend with one shard": (
        [*both_shards(), *changed(both_shards()[1:], "9.24", backend="local")],
        "local backend",
    ),
    "a released shard": ([report(cell(resolved=lock(**IMAGE)), shards=["1/2"])], "shard 2/2"),
    "interrupted": ([part(["9.20", "9.24"], interrupted=True)], "interrupted"),
    "stopped early": ([STOPPED], f"did not get to {named('9.20')}"),
    "unconfirmed": ([part(["9.20", "9.24"], unconfirmed=["the index was down"])], "the index was down"),
}


def merged(reports):
    return merge.merge([(one, None) for one in reports]).report


@pytest.mark.parametrize(("reports", "words"), INCOMPLETE.values(), ids=INCOMPLETE)
def test_no_command_takes_incomplete_results_for_the_whole(reports, words):
    whole = merged(reports)
    assert gates.gate_exit_code(whole) in (3, 130)
    assert api.compare(whole, whole).exit_code == 3
    with pytest.raises(Unmeasured, match=words):
        api.recommend(reports)
    with pytest.raises(Unmeasured, match=words):
        build.pick(whole, whole.cells[-1].id)


def test_with_leave_a_recommendation_goes_ahead_and_says_what_is_missing():
    answer = api.recommend([part(["9.24"])], allow_incomplete=True)
    assert (answer.cell.id, answer.to_data()["missing"]) == (named("9.24"), [f"there is no result for {named('9.20')}"])
    assert "the results are incomplete" in " ".join(answer.lines())


@pytest.mark.parametrize(
    "reports",
    [
        [part(["9.20"]), part(["9.24"], on=host("second", driver="580.65.06"))],
        [part(["9.20"]), part(["9.24"], on=OTHER)],
        [*both_shards(), both_shards(on=host("second"))[1]],
        [part(["9.20"]), part(["9.24"]), part(["9.24", "9.20"], on=OTHER)],
        [part(["9.20", "9.24"]), part(["9.25"], of=["9.25"], scope="another", on=OTHER)],
    ],
    ids=["alike hosts", "shards dealt to unlike hosts", "a retried shard", "two kinds", "a whole matrix for each host"],
)
def test_complete_results_open_the_gate(reports):
    assert (api.missing(reports), gates.gate_exit_code(merged(reports))) == ([], 0)


def test_each_target_needs_every_cell():
    shards = [part(["9.20"], targets=TARGETS), part(["9.24"], targets=TARGETS, on=OTHER)]
    assert api.missing(shards) == [
        f"on the target 'new', there is no result for {named('9.24')}",
        f"on the target 'old', there is no result for {named('9.20')}",
    ]


def test_a_regressed_cell_is_never_picked():
    run = part(["9.20", "9.24"], regressions=[f"{named('9.24')}: gru: error 1e-6 -> 1e-4"])
    answer = api.recommend([run])
    assert (answer.cell.id, answer.runners_up, answer.regressed) == (named("9.20"), [], [named("9.24")])
    with pytest.raises(NothingWorks, match="regressed"):
        build.pick(run, named("9.24"))
    run.regressed.append(named("9.20"))
    with pytest.raises(NothingWorks, match="regressed from the baseline"):
        api.best([run])


def test_machines_that_are_alike_and_shared_a_matrix_count_as_one_host():
    shards = [both_shards()[0], both_shards(on=host("second"))[1]]
    for reports in (shards, [merged(shards)]):
        answer = api.recommend(reports)
        assert {found.id for found in (answer.cell, *answer.runners_up)} == {named("9.20"), named("9.24")}
    failed_there = changed(both_shards(on=host("third"))[1:], "9.24", verdict="fail")
    assert [found.cell.id for found in api.recommend([*shards, *failed_there]).ranking] == [named("9.20")]
    with pytest.raises(NothingWorks, match="not measured on"):
        api.best([shards[0], both_shards(on=OTHER)[1]])


def test_the_junit_of_a_merge_shows_a_missing_shard_and_that_of_one_shard_does_not():
    first, second = (
        part([cudnn], of=["9.20", "9.24", "9.25"], shards=[f"{n}/3"]) for n, cudnn in ((1, "9.20"), (2, "9.24"))
    )
    assert 'errors="0"' in api.render(first, "junit").splitlines()[1]
    assert f"there is no result for {named('9.25')}" in api.render(merged([first, second]), "junit")
