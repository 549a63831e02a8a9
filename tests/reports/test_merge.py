import pytest

from tests.support.builders import A100, cell, host, lock, report
from validator.model import Audit, Report
from validator.reports import files, wording
from validator.reports.merge import merge, mismatched


def merged(*reports):
    return merge([(each, None) for each in reports]).report


def test_shards_of_one_host_stay_one_host():
    whole = merged(report(cell()), report(cell(axes={"torch": "2.10"})))
    assert ([h.id for h in whole.hosts], len(whole.cells)) == (["node"], 2)


@pytest.mark.parametrize(
    "second", [report(cell("fail")), report(cell("fail", axes={"torch": "2.9"}), on=host(gpu=A100))]
)
def test_hosts_of_one_name_are_kept_apart(second):
    whole = merged(report(cell()), second)
    assert [(c.host, c.verdict) for c in whole.cells] == [("node", "pass"), ("node#2", "fail")]
    assert whole.hosts[1].gpus == second.hosts[0].gpus


def test_merges_merge_again():
    pair = merged(report(cell()), report(cell("fail")))
    whole = merged(report(cell("limited")), pair)
    assert len({c.host for c in whole.cells}) == len(whole.hosts) == 3


def test_a_report_given_twice_counts_once():
    assert len(merged(report(cell()), report(cell())).cells) == 1


@pytest.mark.parametrize(
    ("other", "arch", "flagged"),
    [
        (
            lock(digest="sha256:1", url="http://mirror.example:81/x.whl", image="mirror.example:81/cuda"),
            "x86_64",
            False,
        ),
        (lock(), "x86_64", False),
        (lock(digest="sha256:2"), "x86_64", True),
        (lock(sha256="b" * 64), "x86_64", True),
        (lock(sha256="b" * 64, digest="sha256:2"), "aarch64", False),
        (lock(version="9.20"), "aarch64", True),
    ],
)
def test_different_stacks_under_one_id_are_flagged(other, arch, flagged):
    first = report(cell(resolved=lock(digest="sha256:1", image="nvidia/cuda")))
    whole = merged(first, report(cell(resolved=other), on=host("other", arch=arch)))
    assert mismatched(whole) == [first.cells[0].id] * flagged
    assert [len(c.notes) for c in merged(whole, report()).cells] == [flagged] * 2
    assert first.cells[0].notes == []


def test_each_record_keeps_its_log_and_command(tmp_path):
    sources = []
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "cell.log").write_text(f"log of {name}")
        run = report(cell(log="cell.log"), on=host(name), command=["validator", "run", f"{name}.yaml"])
        sources.append((run, tmp_path / name))
    whole = merge(sources)
    assert [files.log_tail(whole.logs, c) for c in whole.report.cells] == ["log of a", "log of b"]
    assert [wording.rerun_command(whole.report, c).split()[2] for c in whole.report.cells] == ["a.yaml", "b.yaml"]


def test_an_interrupt_survives():
    assert merged(report(cell()), report(interrupted=True)).interrupted


def test_audits_survive():
    audits = [Audit(target=name, kind="image") for name in ("one", "two")]
    assert merged(*(Report(audits=[audit]) for audit in audits)).audits == audits
