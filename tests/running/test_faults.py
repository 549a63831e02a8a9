"""What long runs meet: interruptions, other runs, and indexes and disks that fail."""

import json
import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import fakes, services, sites
from tests.support.services import wait_for
from tests.support.sites import Outcome, Site

CUDNNS = ["9.20", "9.24", "9.29"]
VERDICTS = ["fail cudnn-version-incompatible", "unverified", "unverified"]
KILLS = int(os.environ.get("VALIDATOR_TEST_KILLS", "3"))
HANG = f"hang:{os.getpid()}:"  # Tells our processes from those of tests that run beside us.
HANGS = [{"cudnn": "9.29", "env": {"FAKE_TORCH": HANG}}]


def read_until(process, words):
    seen = ""
    while words not in seen:
        line = process.stderr.readline()
        assert line, seen
        seen += line
    return seen


def finished(stderr):
    return {line.split()[1].rstrip(":") for line in stderr.splitlines() if line.startswith("[")}


def probed(stderr):
    return {line.partition(":")[0] for line in stderr.splitlines() if line.endswith(": probing")}


def probes_alive():
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [path] * (f"FAKE_TORCH={HANG}".encode() in path.read_bytes())
    return found


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_run_reports_what_it_has_and_leaves_nothing_running(site, number):
    site.matrix(cudnn=["9.24", "9.29"], overrides=HANGS)
    process = site.start("--jobs", "2")
    read_until(process, "[1/2]")
    wait_for(probes_alive)
    os.killpg(process.pid, number)
    stdout, _ = process.communicate(timeout=60)
    outcome = Outcome(process, site.out)
    assert (outcome.code, outcome.verdicts) == (130, ["unverified", "error interrupted"])
    assert outcome.report["interrupted"] and "Interrupted" in stdout
    wait_for(lambda: not probes_alive())
    assert site.backend == "local" or site.containers() == []


@pytest.mark.parametrize(("prefix", "interrupted"), [([], True), (["nohup"], False)], ids=["terminal", "nohup"])
def test_a_closed_terminal_ends_a_run_unless_it_is_under_nohup(local_site, monkeypatch, prefix, interrupted):
    monkeypatch.setattr(sites, "COMMAND", [*prefix, *sites.COMMAND])
    local_site.matrix(cudnn="9.29", overrides=HANGS)
    process = local_site.start("--timeout", "4")
    wait_for(probes_alive)
    os.killpg(process.pid, signal.SIGHUP)
    process.communicate(timeout=60)
    outcome = Outcome(process, local_site.out)
    assert (outcome.code == 130, outcome.report["interrupted"]) == (interrupted, interrupted)


@pytest.mark.engine
def test_after_kill_9_a_container_ends_by_its_own_deadline_and_the_next_run_removes_it(docker_site):
    docker_site.matrix(cudnn="9.29", overrides=HANGS)
    process = docker_site.start("--timeout", "4")
    wait_for(probes_alive)
    process.kill()
    process.communicate()
    wait_for(lambda: {container["State"] for container in docker_site.containers()} == {"created", "exited"})
    assert docker_site.run().verdicts == ["unverified"]
    assert docker_site.containers() == []


@pytest.mark.engine
@pytest.mark.empty_store
@pytest.mark.long
def test_nothing_is_lost_to_kill_9_at_random_moments(docker_site):
    """VALIDATOR_TEST_KILLS sets how many. Each round starts from an empty store, so that every stage is hit."""
    site, moments = docker_site, random.Random(6)
    site.matrix(cudnn=CUDNNS)
    started = time.monotonic()
    assert site.again().verdicts == VERDICTS
    whole, kills, stages = time.monotonic() - started, 0, set()
    while kills < KILLS:
        site.cli("clean", check=True)
        (site.out / "report.json").unlink()
        done = set()
        for _ in range(3):
            process = site.start("--resume")
            with suppress(subprocess.TimeoutExpired):
                process.wait(moments.uniform(0.1, 0.9) * whole)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            said = process.communicate()[1]
            kills += process.returncode == -signal.SIGKILL
            stages.add(said.strip().splitlines()[-1].split(": ")[-1].split()[0] if said else "starting")
            assert not probed(said) & done
            done |= finished(said)
            after = Outcome(process, site.out)
            kept = {cell["id"]: verdict for cell, verdict in zip(after.cells, after.verdicts, strict=True)}
            assert all(kept[name] in VERDICTS for name in done)
            assert all(
                verdict in (right, "error interrupted")
                for verdict, right in zip(after.verdicts, VERDICTS, strict=False)
            )
        last = site.again("--resume")
        assert (last.verdicts, probed(last.stderr) & done, site.containers()) == (VERDICTS, set(), []), last
    print(f"{kills} kills; the last thing said before them: {sorted(stages)}")


def test_a_half_made_environment_or_package_is_never_used(local_site):
    local_site.run()
    store = Path(os.environ["VALIDATOR_HOME"], "store")
    library = next(store.glob("envs/*/lib/*/site-packages/torch/lib/libtorch_cuda.so"))
    library.unlink()
    (library.parents[5] / ".complete").unlink()
    package = next(store.glob("packages/torch-*"))
    package.rename(store / "staging" / package.name)
    assert local_site.again().verdicts == ["unverified"]


@pytest.mark.engine
@pytest.mark.long
def test_an_engine_restart_costs_only_the_unfinished_cells(cli, tmp_path, index, bases):
    with services.private_engine() as engine:
        site = Site(cli, tmp_path, index, "docker", {"DOCKER_HOST": engine.url}, {"base_image": bases})
        ask = f"import urllib.request as r; r.urlopen('{index.root}/gate/numpy/')"
        waits = [{"name": "waits", "run": f'until python -c "{ask}"; do sleep 1; done', "network": True}]
        site.matrix(cudnn=["9.24", "9.29"], overrides=[{"cudnn": "9.29", "checks": waits}])
        index.folders["gate"] = index.folders["simple"]
        index.fail("^/gate/", status=503)
        process = site.start("--jobs", "2")
        read_until(process, "[1/2]")
        wait_for(lambda: any(request.path.startswith("/gate/") for request in index.requests))
        engine.stop()
        process.communicate(timeout=120)
        broken = Outcome(process, site.out)
        assert (broken.code, [verdict.split()[0] for verdict in broken.verdicts]) == (3, ["unverified", "error"]), (
            broken.verdicts
        )
        engine.start()
        index.faults.clear()
        resumed = site.again("--resume")
        assert (resumed.verdicts, len(probed(resumed.stderr))) == (["unverified"] * 2, 1), resumed


@pytest.mark.empty_store
@pytest.mark.long_on_docker
def test_two_runs_share_one_store_and_fetch_each_wheel_once(site):
    site.matrix(cudnn=CUDNNS[:2])
    processes = [site.start("--out", name) for name in ("a", "b")]
    for process, name in zip(processes, "ab", strict=True):
        said = process.communicate(timeout=300)
        assert Outcome(process, site.folder / name).verdicts == VERDICTS[:2], said
    assert len(site.index.downloads) == len(set(site.index.downloads))


def test_clean_during_a_run_removes_nothing(site, tmp_path):
    site.matrix(cudnn=["9.24", "9.29"], overrides=HANGS)
    process = site.start("--jobs", "2")
    read_until(process, "[1/2]")
    homes = [{}] if site.backend == "local" else [{}, {"VALIDATOR_HOME": tmp_path / "another-user"}]
    refusals = [site.cli("clean", "--backend", site.backend, env=env) for env in homes]
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert [(done.returncode, "nothing was removed" in done.stderr) for done in refusals] == [(3, True)] * len(homes)
    assert "no wheel to download" in site.run(cudnn="9.24").stderr


@pytest.mark.empty_store
@pytest.mark.long_on_docker
def test_clean_by_age_or_size_keeps_what_was_used_last(site):
    site.run(cudnn="9.24")
    site.run(cudnn="9.29")

    def clean(*flags):
        return json.loads(site.cli("clean", "--backend", site.backend, "--format", "json", *flags, check=True).stdout)[
            "removed"
        ]

    assert clean("--older-than", "1d") == clean("--max-size", "1GB") == []
    everything = sum(item["bytes"] for item in clean("--max-size", "0", "--dry-run"))
    removed = clean("--max-size", str(everything - 1))
    assert [item["name"].split("-9.")[0] for item in removed if item["kind"] == "package"] == ["nvidia-cudnn-cu13"]
    assert "no wheel to download" in site.run(cudnn="9.29").stderr
    assert "in 1 wheel" in site.run(cudnn="9.24").stderr
    assert len(clean("--older-than", "0s")) > 8


def in_a_container(fault, verdict):
    return pytest.param("docker", fault, verdict, marks=pytest.mark.engine)


@pytest.mark.parametrize(
    ("site", "fault", "verdict"),
    [
        ("local", {"status": 401}, "error index-auth-failed"),
        ("local", {"status": 404}, "error mirror-incomplete"),
        ("local", {"status": 429}, "error index-rate-limit"),
        ("local", {"status": 503}, "error index-unreachable"),
        ("local", {"status": 503, "times": 1}, "unverified"),
        ("local", {"cut": True}, "error index-unreachable"),
        in_a_container({"stall": 60}, "error index-unreachable"),
        in_a_container({"cut": True, "times": 1}, "unverified"),
        in_a_container({"corrupt": True}, "error download-corrupt"),
    ],
    indirect=["site"],
    ids=str,
)
@pytest.mark.long_on_docker
def test_a_failing_download_is_retried_and_then_gets_its_cause(site, tmp_path, fault, verdict):
    """Both backends download with the same installer."""
    patience = {"UV_HTTP_TIMEOUT": "2", "UV_HTTP_RETRIES": "1"}
    folder = site.index.folders["simple"] = fakes.stack(tmp_path / "wheels")
    files = {"nvidia/cudnn/lib/libcudnn.so.9": fakes.library("libcudnn.so.9", "9.29.0"), "unlike-others": str(fault)}
    fakes.wheel(folder, "nvidia-cudnn-cu13", "9.29.0.40", files, tag=fakes.linux_tag())  # So the store lacks it.
    site.index.fail(r"cu13-9\.29.*whl$", whole_only=True, **fault)
    outcome = site.run(cudnn="9.29", env=patience)
    assert outcome.verdicts == [verdict], outcome
    assert len([request for request in site.index.requests if "9.29" in request.path]) < 15


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], capture_output=True).returncode:
        raise services.Unavailable("a small disk needs the right to mount")
    yield folder
    subprocess.run(["umount", folder], check=True)


@pytest.mark.parametrize("content", ["random", "zeros"])
@pytest.mark.empty_store
@pytest.mark.long_on_docker
def test_a_full_disk_is_foreseen_or_else_survived(site, tmp_path, small_disk, content):
    """Zeros pack so well that the wheel's size gives no warning."""
    if site.backend == "docker":
        store = os.environ["VALIDATOR_STORE"]
        labels, place = (
            {"validator.store": store, "validator.kind": "store"},
            {"type": "none", "o": "bind", "device": str(small_disk)},
        )
        site.client.volumes.create(store, driver_opts=place, labels=labels)
    else:
        Path(os.environ["VALIDATOR_HOME"], "store").symlink_to(small_disk)
    folder = site.index.folders["simple"] = fakes.stack(tmp_path / "wheels")
    fakes.wheel(folder, "bulky", "1", {"bulk.bin": os.urandom(6 << 20) if content == "random" else bytes(6 << 20)})
    outcome = site.run(cudnn=["9.24", "9.29"], overrides=[{"cudnn": "9.29", "packages": ["bulky"]}])
    assert (outcome.code, outcome.verdicts[1]) == (3, "error disk-full"), outcome
    assert any("bulky" in name for name in site.index.downloads) == (content == "zeros")
    assert site.run(cudnn="9.24").verdicts == ["unverified"]
