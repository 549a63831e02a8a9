"""Where Apptainer's images come from: a registry, the cache, a SIF file or a sandbox."""

import base64
import hashlib
import json
import os
import signal
import subprocess

import pytest
import requests

from tests.hpc.unprivileged import APPTAINER
from tests.support import fakes
from tests.support.services import wait_for

pytestmark = [pytest.mark.hpc, pytest.mark.xdist_group("apptainer")]

TAG = "13.0.1-runtime-ubuntu24.04"
ONLY_IMAGES = {"cuda": None, "torch": None}
PASSWORD = "s3cret,pass word"


class Gateway(fakes.Index):
    """Stands before the real registry, to ask for a login, to count requests and to stall."""

    def __init__(self, registry, login=None):
        super().__init__(login=login)
        self._registry = registry

    def answer(self, request):
        if (refusal := super().answer(request))[0] == 401:
            return refusal
        real = requests.get(f"http://{self._registry}{request.path}", headers={"Accept": request.headers.get("accept")})
        kept = {name: real.headers[name] for name in ("Content-Type", "Docker-Content-Digest") if name in real.headers}
        return real.status_code, kept, real.content

    @property
    def layers(self):
        return [request.path for request in self.requests if request.sent > 1 << 20]


@pytest.fixture(scope="session")
def with_torch(push, bases, wheel_folder):
    """Its torch is in a virtual environment that only its entrypoint and its working directory lead to."""
    chosen = ("torch-2.14.1-cp311-*", "nvidia_cudnn_cu13-9.24.0.43-*", "numpy-*")
    files = {f"wheels/{path.name}": path for pattern in chosen for path in wheel_folder.glob(pattern)}
    files["enter"] = b'#!/bin/sh\nexport PYTHONPATH=$PWD/site\nexec "$@"\n'
    steps = f"""
        FROM {bases}:{TAG}
        WORKDIR /root/app
        COPY . .
        RUN for wheel in wheels/*; do python3 -m zipfile -e $wheel site; done
        ENTRYPOINT ["/root/app/enter"]
    """
    return push("team/train:1", steps, files)


def test_existing_images_are_tested_as_they_are(apptainer_site, push, with_torch, bare_bases):
    library_path = "/root/app/site/nvidia/cudnn/lib"
    changes = {
        "application": 'ENV PYTHONPATH=/root/app/site\nENTRYPOINT ["echo", "serving"]',
        "hidden": "ENV CUDA_VISIBLE_DEVICES=-1",
        "broken": f"RUN rm -r {library_path}",
    }
    images = [with_torch, *(push(f"team/{name}:1", f"FROM {with_torch}\n{step}") for name, step in changes.items())]
    images += [f"docker://{bare_bases}:{TAG}", f"{bare_bases}:absent"]
    images.append(
        push(
            "team/no-shell:1",
            f"FROM {with_torch}\nENV PYTHONPATH=/root/app/site\nWORKDIR /tmp/app\nRUN rm /bin/sh /usr/bin/env",
        )
    )
    outcome = apptainer_site.run(image=images, **ONLY_IMAGES)
    assert outcome.verdicts == [
        "unverified",
        "unverified",
        "fail image-hides-gpu",
        "fail cuda-library-not-found",
        "fail torch-not-installed",
        "error image-tag-not-found",
        "unverified",
    ], outcome
    notes = [" ".join(cell["notes"]) for cell in outcome.cells]
    assert ["bypassed" in text for text in notes[:2]] == [False, True]
    assert "tested with Python added" in notes[4]


def test_sif_files_and_sandboxes_are_cells_and_bases_and_their_changes_are_noticed(apptainer_site, with_torch):
    site = apptainer_site
    sandbox = site.sandbox("my box", with_torch)
    site.write("my box/.singularity.d/env/91-environment.sh", "cd /root/app; export PYTHONPATH=/root/app/site")
    (sandbox / ".singularity.d/runscript").write_text('#!/bin/sh\nexec "$@"\n')
    built = site.call("apptainer", "build", "--mksquashfs-args", "-noI -noD -noF", "train.sif", "./my box")
    assert built.returncode == 0, built.stderr
    site.write("junk.sif", "not an image")
    outcome = site.run(image=["train.sif", "./my box", "./absent.sif", "junk.sif", "./"], **ONLY_IMAGES)
    assert outcome.verdicts == [*["unverified"] * 2, "error image-tag-not-found", *["error engine-error"] * 2], outcome
    assert "format not recognized" in outcome.cells[3]["causes"][0]["summary"]
    digest = hashlib.sha256((site.folder / "train.sif").read_bytes()).hexdigest()
    assert outcome.cells[0]["resolved"]["image_pinned"] == f"{site.folder}/train.sif@sha256:{digest}"

    assert site.run(base_image="train.sif").verdicts == ["unverified"]
    assert site.run(base_image="./absent-{cuda}.sif").verdicts == ["error image-tag-not-found"]
    for keys in ({"base_image": "./my box"}, {"image": "./my box", **ONLY_IMAGES}):
        assert site.run(**keys).verdicts == ["unverified"]
        site.write("lock.json", (site.out / "report.json").read_text())
        assert site.again("--locked", "lock.json", "--out", "locked").code == 0
        assert "Keeping 1 cell" in site.again("--resume").stderr
        site.write("my box/etc/changed", str(keys))
        assert "Keeping 0 cells" in site.again("--resume").stderr
        assert site.again("--locked", "lock.json").verdicts == ["error not-locked"]

    plan = site.cli("plan", "--backend", "apptainer", "--driver", "580", "--gpu", "H100", "--format", "json")
    assert json.loads(plan.stdout)["cells"][0]["resolved"]["image"] == str(sandbox), plan.stderr
    site.flags[1] = "local"
    assert site.again().verdicts == ["error needs-apptainer"]


def test_a_tag_is_pulled_again_only_on_request_and_a_lock_keeps_its_digest(apptainer_site, push, bases):
    site = apptainer_site

    def publish(word):
        return push(f"moving/cuda:{TAG}", f"FROM {bases}:{TAG}\nENV EDITION={word}")

    def edition(*flags):
        return site.again(*flags).log().partition("[edition] ")[2].split()[0]

    site.matrix(base_image=publish("first"), checks=[{"name": "edition", "run": "echo $EDITION"}])
    assert edition() == "first"
    site.write("lock.json", (site.out / "report.json").read_text())
    publish("second")
    assert [edition(), edition("--pull"), edition()] == ["first", "second", "second"]
    assert edition("matrix.yaml", "--locked", "lock.json") == "first"


def test_a_killed_pull_leaves_nothing_that_counts_and_two_runs_pull_once(apptainer_site, registry):
    site, images = apptainer_site, apptainer_site.empty_home()
    with Gateway(registry) as gateway:
        site.matrix(base_image=f"{gateway.address}/nvidia/cuda")
        with site.start() as killed:
            wait_for(lambda: [*images.glob(".draft-*/*/*/etc")], 200)
            groups = subprocess.check_output(["ps", "-o", "pgid=", "--ppid", str(killed.pid)]).split()
            for group in (killed.pid, *map(int, groups)):
                os.killpg(group, signal.SIGKILL)
        gateway.requests.clear()
        runs = [site.start("--out", name) for name in ("one", "two")]
        said = [run.communicate(timeout=600) for run in runs]
        assert [run.returncode for run in runs] == [0, 0], said
        assert gateway.layers and len(gateway.layers) == len(set(gateway.layers))
    assert [*images.glob(".draft-*")] == []
    assert site.again().verdicts == ["unverified"]  # The registry is gone by now.


@pytest.mark.parametrize("kept_in", ["variables", ".apptainer/docker-config.json", ".docker/config.json"])
def test_a_registrys_login_is_used_and_never_shown(apptainer_site, registry, kept_in):
    site = apptainer_site
    site.empty_home()
    spy = site.write("spy/apptainer", f'#!/bin/sh\necho "$@" >> ~/commands\nexec {APPTAINER}/bin/apptainer "$@"\n')
    spy.chmod(0o755)
    site.env["PATH"] = f"spy:{site.env['PATH']}"
    with Gateway(registry, ("reader", PASSWORD)) as gateway:
        refused = site.run(base_image=f"{gateway.address}/nvidia/cuda")
        assert refused.verdicts == ["error registry-auth-failed"] and "apptainer registry login" in refused.stdout
        encoded = base64.b64encode(f"reader:{PASSWORD}".encode()).decode()
        if kept_in == "variables":
            site.env |= {"APPTAINER_DOCKER_USERNAME": "reader", "APPTAINER_DOCKER_PASSWORD": PASSWORD}
        else:
            site.write(kept_in, json.dumps({"auths": {gateway.address: {"auth": encoded}}}))
        outcome = site.again()
    assert outcome.verdicts == ["unverified"], outcome
    commands = (site.folder / "commands").read_text()
    shown = commands + repr(outcome) + outcome.log() + json.dumps(outcome.report)
    assert "/nvidia/cuda@sha256:" in commands and PASSWORD not in shown and encoded not in shown


def test_a_layer_that_the_registry_has_lost_is_an_error_and_no_skip(apptainer_site, registry):
    images = apptainer_site.empty_home()
    accept = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}
    manifest = requests.get(f"http://{registry}/v2/nvidia/cuda/manifests/{TAG}", headers=accept).json()
    with Gateway(registry) as gateway:
        gateway.fail(manifest["layers"][0]["digest"], status=404, body=b'{"errors": [{"code": "BLOB_UNKNOWN"}]}')
        outcome = apptainer_site.run(base_image=f"{gateway.address}/nvidia/cuda")
    assert outcome.cell["verdict"] == "error" and "BLOB_UNKNOWN" in outcome.cell["causes"][0]["summary"], outcome
    assert [path for path in images.iterdir() if path.is_dir()] == []
