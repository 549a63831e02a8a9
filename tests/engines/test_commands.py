"""Each command from end to end, on each engine."""

import json
import os
import re
from contextlib import closing
from dataclasses import replace

import pytest

from tests.engines.helpers import PODMANS, in_registry, offer_a_gpu, only
from tests.support import drivers, fakes, services, standins
from tests.support.sites import Outcome
from validator.backends.docker import containers, routes
from validator.backends.docker.engine import Engine
from validator.backends.interface import BackendOptions
from validator.backends.kubernetes.images import Builder
from validator.matrix.model import Site
from validator.sources import site_settings
from validator.util.tasks import Task

pytestmark = [pytest.mark.engine, pytest.mark.long, pytest.mark.xdist_group("engines")]
CELL = "cuda13.0-cudnn9.29-torch2.14.1"
BASE_TAG = "13.0.1-runtime-ubuntu24.04"
ODD = 'a "quoted" $HOME \\ value'


def test_a_cell_is_run_entered_built_pushed_tested_audited_and_cleaned_away(site, engine, registry, bases, podman):
    api, tag = engine.client.api, f"{registry}/team/{engine.kind}:1"
    fakes.wheel(site.folder / "dist", "mine", "1.0", {"mine.py": ""})
    keys = {"cudnn": ["9.20", "9.29"], "packages": ["dist/*.whl"], "variables": {"ODD": ODD}}
    measured = site.run(**keys)
    assert [verdict.split()[0] for verdict in measured.verdicts] == ["fail", "unverified"], measured
    assert measured.cells[1]["resolved"]["image_pinned"] == f"{bases}@{in_registry(f'{bases}:{BASE_TAG}')[0]}"
    assert measured.report["hosts"][0]["engine"].startswith("Podman") == ("podman" in engine.kind)
    steps = re.findall(r"(?i)step \d+/(\d+) ?: (\w+)", measured.log(0) + measured.log(1))
    assert max(int(total) for total, _ in steps) <= 5 and "ARG" not in [word for _, word in steps], steps

    shell = site.cli("shell", CELL, *site.flags, input="python -c 'import mine' && echo \"$ODD\"; exit 7")
    assert (shell.returncode, shell.stdout.strip()) == (7, ODD), shell.stderr

    built = site.cli("build", "--cell", CELL, "--gpus", "none", "--tag", tag, "--push")
    assert built.returncode == 0, built.stderr
    digest, makers = in_registry(tag)
    assert (f"@{digest}" in built.stderr, len(makers)) == (True, 1), (built.stderr, makers)
    assert f"ODD={ODD}" in api.inspect_image(tag)["Config"]["Env"]
    with closing(services.answering(podman.url)) as other:
        other.api.pull(f"{tag.rpartition(':')[0]}@{digest}")
        standins.build(other, f"{registry}/team/on-top:1", f"FROM {tag.rpartition(':')[0]}@{digest}\nRUN touch /more")

    audit = site.cli("audit", tag, "--format", "json")
    assert "from the engine" in audit.stderr and "2.14.1" in audit.stdout, (audit.stderr, audit.stdout)

    cleaned = json.loads(site.cli("clean", "--format", "json").stdout)["removed"]
    assert {"image", "volume"} <= {item["kind"] for item in cleaned}
    store = os.environ["VALIDATOR_STORE"]
    images = [(image["RepoTags"], image["Labels"]) for image in api.images(all=True)]
    left = json.dumps([images, api.volumes(), api.containers(all=True)])
    assert store not in left and "validator.stage" not in left

    api.remove_image(tag)
    pulled = site.again("--image", tag)
    assert (pulled.verdicts, pulled.cell["resolved"]["digest"]) == (["unverified"], digest), pulled
    assert pulled.cell["loaded"]["cudnn"] == "9.29.0"


def test_an_export_names_a_base_that_can_be_had(site, engine, registry, bases):
    engine.client.api.pull(f"{bases}:{BASE_TAG}")
    local = standins.build(engine.client, f"{registry}/team/own-base:1", f"FROM {bases}:{BASE_TAG}\nUSER 1234")
    site.run(cudnn="9.29", base_image=local)
    exported = site.cli("build", "--cell", CELL, "--export", "context")
    assert f'ARG BASE="{local}"' in (site.folder / "context/Dockerfile").read_text()
    assert "so the Dockerfile names its tag" in exported.stderr
    tag = f"{registry}/team/exported:1"
    engine.client.images.build(path=str(site.folder / "context"), tag=tag, network_mode="host", rm=True)
    outcome = site.again("--image", tag)
    assert (outcome.verdicts, outcome.cell["resolved"]["image_user"]) == (["unverified"], "1234"), outcome
    locked = Outcome(site.cli("run", *site.flags, "--locked", site.out, "--out", "again"), site.folder / "again")
    assert locked.verdicts == ["unverified"], locked


def test_existing_images_that_are_missing_or_odd(site, engine, registry, bases):
    engine.client.api.pull(base := f"{bases}:{BASE_TAG}")
    steps = {"application": 'ENTRYPOINT ["python3", "-c", "print(1)"]', "no-shell": "RUN rm /usr/bin/python3* /bin/sh"}
    tags = [standins.build(engine.client, f"{registry}/team/{k}:1", f"FROM {base}\n{v}") for k, v in steps.items()]
    outcome = site.run(cuda=None, torch=None, image=[*tags, f"{registry}/absent:1"])
    assert outcome.verdicts == ["fail torch-not-installed", "error python-unavailable", "error image-tag-not-found"], (
        outcome
    )
    assert "bypassed" in "".join(outcome.cells[0]["notes"])


def test_a_dockerfile_is_built_and_a_failed_step_is_named(site, bases, wheel_folder):
    wheels = ("torch-2.14.1-cp311-*", "nvidia_cudnn_cu13-9.24.0.43-*", "numpy-*")
    for path in (path for pattern in wheels for path in wheel_folder.glob(pattern)):
        site.write(f"wheels/{path.name}", "").write_bytes(path.read_bytes())
    unpack = "for wheel in /wheels/*; do python3 -m zipfile -e $wheel /usr/lib/python3/dist-packages; done"
    site.write("Dockerfile", f"FROM {bases}:{BASE_TAG}\nCOPY wheels/ /wheels/\nRUN {unpack}\n")
    outcome = site.run(dockerfile="Dockerfile", cuda=None, torch=None)
    assert (outcome.verdicts, outcome.cell["loaded"]["torch"]) == (["unverified"], "2.14.1+cu130"), outcome
    assert "@" not in outcome.cell["resolved"]["image_pinned"]

    site.write("Dockerfile", f"FROM {bases}:{BASE_TAG} AS one\nRUN ls /nowhere\nFROM one\n")
    outcome = site.again()
    assert outcome.verdicts == ["fail dockerfile-step-failed"], outcome
    summary = outcome.cell["causes"][0]["summary"]
    assert "at `RUN ls /nowhere`, with exit status 2: ls: cannot access '/nowhere'" in summary


@only("podman")
def test_podman_builds_what_it_knows_of_buildkit_and_the_rest_is_no_fault_of_the_cell(site, bases):
    def verdicts(steps, **settings):
        site.write("Dockerfile", f"# syntax=docker/dockerfile:1\nFROM {bases}:{BASE_TAG}\n{steps}\n")
        return site.run(dockerfile={"path": "Dockerfile", **settings}, cuda=None, torch=None).verdicts

    assert verdicts("RUN --mount=type=cache,target=/c true\nRUN <<EOF\nexit 3\nEOF") == ["fail dockerfile-step-failed"]
    assert "exit status 3" in (site.out / "report.json").read_text()
    assert verdicts("RUN --security=insecure true") == ["error buildkit-missing"]
    secrets = {"token": str(site.write("token", "a secret"))}
    assert verdicts("RUN --mount=type=secret,id=token true", secrets=secrets) == ["error buildkit-missing"]


@only(*PODMANS)
def test_logins_stay_out_of_podmans_images(site, engine, wheel_folder, registry):
    with fakes.Index(wheel_folder, login=("builder", "s3cret")) as index:
        outcome = site.run(cudnn="9.29", index_url=index.login_url, torch_index_url=index.torch_url)
        assert outcome.verdicts == ["unverified"], outcome
        flags = ["--matrix", "matrix.yaml", "--gpus", "none", "--tag", f"{registry}/team/private:1"]
        site.cli("build", "--cell", CELL, *flags, check=True)
    api = engine.client.api
    for image in api.images(all=True):
        assert "s3cret" not in json.dumps([api.history(image["Id"]), api.inspect_image(image["Id"])])


def test_a_gpu_request_never_gives_a_pass_without_a_gpu(site, engine, bases):
    offer_a_gpu(engine)
    if engine.kind == "containerd_store":
        services.wait_for(lambda: engine.client.info().get("DiscoveredDevices"))
    engine.client.api.pull(base := f"{bases}:{BASE_TAG}")
    with closing(Engine()) as connected:
        spec = containers.Spec(base, ["ls", "/dev"], host_config=routes.attach(connected, "cdi")[0])
        attached = "nvidia-pretend" in containers.lines(connected, spec, 60, Task())
    assert attached == (engine.kind != "old_podman")

    site.flags = ["--allow-no-gpu"]
    outcome = site.run()
    assert (outcome.code, outcome.verdicts) == ((3, ["error gpu-not-attached"]) if attached else (0, ["unverified"])), (
        outcome
    )
    site.flags = []
    assert site.run().code == 3


@only("podman")
def test_a_driver_that_only_the_matrixs_variable_leads_to_is_found_through_cdi(site, engine):
    offer_a_gpu(engine, drivers.stand_in(site.folder / "driver", [("Tesla T4", "7.5")], "580.65.06"))
    site.flags = ["--suite", "quick"]
    outcome = site.run(variables={"LD_LIBRARY_PATH": "/opt/driver:/usr/local/cuda/lib64"})
    (host,) = outcome.report["hosts"]
    assert (host["gpu_route"], host["driver"], outcome.cell["gpu"]) == ("cdi", "580.65.06", "Tesla T4"), outcome
    assert outcome.cell["verdict"] == "fail"  # The stand-in driver computes nothing.


def test_a_containers_end_is_told_as_it_was(engine, bases):
    engine.client.api.pull(base := f"{bases}:{BASE_TAG}")
    with closing(Engine()) as connected:
        for _ in range(5):
            spec = containers.Spec(base, ["sh", "-c", "printf 'one\\ntwo'; exit 5"])
            assert list(containers.lines(connected, spec, 60, Task())) == [
                "one",
                "two",
                "the container ended with status 5",
            ]
        assert list(containers.lines(connected, replace(spec, command=["sleep", "60"]), 1, Task())) == [
            "the container timed out"
        ]
        long_line = replace(spec, command=["python3", "-c", "print('x' * 100_000)"])
        assert list(containers.lines(connected, long_line, 60, Task())) == ["x" * 100_000]
        assert connected.api.containers(all=True, filters=connected.filters()) == []


def test_an_image_for_a_cluster_is_pushed_by_a_digest_that_the_registry_holds(site, engine, registry):
    site.run(cudnn="9.29")
    with closing(
        Builder(f"{registry}/cluster/{engine.kind}", site_settings.prepare(Site()), BackendOptions())
    ) as builder:
        thin = builder.docker().engine.api.images(filters=builder.docker().engine.filters("thin"))[0]["Id"]
        layer = builder._layer(thin, ["nothing"], ["rest"], Task())
        pushed = builder._push(layer, "cell", Task())
    assert len(in_registry(pushed)[1]) == 1
    if engine.kind != "old_podman":  # It keeps the container's entrypoint, which a pod replaces in any case.
        assert "assembled" not in json.dumps(engine.client.api.inspect_image(layer)["Config"])
