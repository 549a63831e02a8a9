"""Existing images that have GPU code, and no torch or no Python."""

import pytest

from tests.support import binaries, standins

pytestmark = pytest.mark.engine

SITE = "/srv/app/env/lib/python3.11/site-packages"


@pytest.mark.empty_store
def test_an_image_is_judged_by_the_gpu_code_that_it_has(docker_site, bases):
    client, with_python = docker_site.client, f"{bases}:13.0.1-runtime-ubuntu24.04"
    code = binaries.fatbin("sm_90")
    files = {
        "working": binaries.elf(code, program=True),
        "broken": binaries.elf(code, needs=("libcublas.so.12",), program=True),
        "jax.py": b"raise ImportError('this JAX is broken')",
        "RECORD": b"jax/__init__.py,,\n",
    }
    steps = {
        "no-python": f"FROM {standins.system(client)}\nCOPY working /app/\nUSER 1234",
        "broken-program": f"FROM {with_python}\nCOPY broken /app/",
        "hidden-venv": f"FROM {with_python}\nRUN python3 -m venv --without-pip /srv/app/env\n"
        f"COPY jax.py {SITE}/jax/__init__.py\nCOPY RECORD {SITE}/jax_cuda13_plugin-1.0.dist-info/",
    }
    tags = [standins.build(client, f"validator-test/torchless:{name}", text, files) for name, text in steps.items()]
    try:
        whoami = {"name": "user", "run": 'test "$(id -u)" = 1234', "optional": True}
        outcome = docker_site.run(cuda=None, torch=None, image=tags, checks=[whoami])
        assert outcome.verdicts == ["unverified", "fail cuda-library-not-found", "fail package-import-failed"], outcome
        assert "with Python added" in " ".join(outcome.cells[0]["notes"])
        assert outcome.checks()["user"]["status"] == "pass"
        assert outcome.cells[1]["causes"][0]["file"] == "/app/broken"

        ignoring = docker_site.run("--ignore", "/app", cuda=None, torch=None, image=tags[1:], ignore="jax-*")
        assert ignoring.verdicts == ["unverified"] * 2, ignoring
    finally:
        docker_site.cli("clean", "--backend", "docker")
        for tag in tags:
            client.images.remove(tag)
