"""Seeded: a secret is planted in each place that takes one, and is then sought in everything that validator made."""

import base64
import gzip
import io
import json
import os
import random
import shutil
import string
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import quote

import pytest
import yaml

from tests.support import fakes
from validator.reports.formats import FILE_NAMES

SEEDS = int(os.environ.get("VALIDATOR_TEST_SEQUENCES", "2"))
SAVE_ALL = [word for form in FILE_NAMES if form != "table" for word in ("--save", form)]
HOST = ["--gpu", "H100", "--driver", "580"]


class Planter:
    def __init__(self, seed):
        self.dice, self.secrets, self.env = random.Random(seed), {}, {}

    def secret(self, place, signs=""):
        alphabet = self.dice.choice(
            [string.ascii_letters + string.digits, string.hexdigits[:16], string.ascii_lowercase]
        )
        middle = "".join(self.dice.choices(alphabet + signs, k=self.dice.randint(8, 36)))
        self.secrets[place] = f"q{middle}z"
        return self.secrets[place]

    def variable(self, value):
        """Puts the value into the environment, under a name that may give no hint of what it is."""
        name = f"{self.dice.choice(string.ascii_uppercase)}{len(self.env)}_{self.dice.choice(['THING', 'PAT', 'X'])}"
        self.env[name] = value
        return f"${{{name}}}"

    def either(self, value):
        """Written out, or as a variable."""
        return self.dice.choice([value, self.variable(value)])

    def found_in(self, outputs):
        def spellings(secret):
            return {secret, quote(secret, safe=""), base64.b64encode(f"ann:{secret}".encode()).decode()}

        return [
            (place, name)
            for name, data in outputs
            for place, secret in self.secrets.items()
            if any(spelling.encode() in data for spelling in spellings(secret))
        ]


class TokenIndex(fakes.Index):
    """Serves files only to requests that have the token in their query."""

    token = None

    def answer(self, request):
        return super().answer(request) if self.token in request.query else (403, {}, b"")


def unpacked(name, data):
    yield name, data
    if data.startswith(b"\x1f\x8b"):
        yield from unpacked(name, gzip.decompress(data))
    elif data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield from ((f"{name}/{member}", archive.read(member)) for member in archive.namelist())


def files_in(*folders):
    for path in (
        path for folder in folders for path in Path(folder).rglob("*") if path.is_file() and not path.is_symlink()
    ):
        yield from unpacked(str(path), path.read_bytes())


def image(client, name):
    yield f"{name}: history", json.dumps([client.api.history(name), client.api.inspect_image(name)]).encode()
    with tarfile.open(fileobj=io.BytesIO(b"".join(client.api.get_image(name)))) as saved:
        for member in (member for member in saved if member.isfile()):
            yield from unpacked(f"{name}: {member.name}", saved.extractfile(member).read())


@pytest.mark.empty_store
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, SEEDS))])
def test_no_planted_secret_is_in_any_file_log_or_image(site, seed, tmp_path_factory):
    plant, inputs, said = Planter(f"{site.backend}-{seed}"), tmp_path_factory.mktemp("inputs"), []
    folders = {name: inputs / name for name in ("by-path", "by-query")}
    wheels = {name: fakes.wheel(folder, name, "1.0") for name, folder in folders.items()}
    site.index.login = ("ann", plant.secret("index login", signs="/+@:"))
    entitlement = plant.secret("token in a path")

    def command(*words, codes=(0,)):
        done = site.cli(*words, env=plant.env)
        assert done.returncode in codes, done.stderr + done.stdout
        said.append((" ".join(map(str, words[:2])), (done.stdout + done.stderr).encode()))
        return done

    with (
        fakes.Index(more={f"{entitlement}/simple": folders["by-path"]}) as by_path,
        TokenIndex(folders["by-query"]) as by_query,
    ):
        by_query.token = plant.secret("token in a query")
        wheel_url = (
            f"{by_query.url}/files/{wheels['by-query'].name}?{plant.dice.choice(['token', 'sig', 'X-Amz-Signature'])}="
        )
        (inputs / "requirements.txt").write_text(
            f"--extra-index-url {by_path.root}/{plant.variable(entitlement)}/simple\nby-path\n"
            f"by-query @ {wheel_url}{plant.either(by_query.token)}\n"
        )
        variables = {
            "PLAIN": "ordinary",
            "MAX_NEW_TOKENS": "512",
            "HANDED": plant.variable(plant.secret("variable from the environment", signs="/+=")),
            plant.dice.choice(["HF_TOKEN", "DB_PASSWORD", "apiKey"]): plant.secret("variable that is written out"),
            "DB_URL": plant.either(f"postgres://ann:{plant.secret('connection string')}@db/x"),
        }
        plant.env["CI_JOB_TOKEN"] = plant.secret("the host's own variable") + "1"
        proxy = f"ann:{plant.secret('proxy login')}@127.0.0.1:9"
        login = quote(site.index.login[1], safe="")
        matrix = {
            "cuda": "13.0",
            "torch": "2.14.1",
            **site.settings,
            "no_proxy": "127.0.0.1",
            "index_url": site.index.url.replace("://", f"://ann:{plant.either(login)}@"),
            "apt_mirror": f"{by_path.root}/{plant.variable(plant.secret('token of a mirror'))}/apt",
            "packages": ["requirements.txt"],
            "env": variables,
            "checks": [
                {"name": "has them", "run": 'test -n "$HANDED" -a -n "$DB_URL" -a "$MAX_NEW_TOKENS" = 512'},
                {"name": "tells them", "run": "env; false", "optional": True, "network": True},
            ],
        }
        (inputs / "matrix.yaml").write_text(yaml.safe_dump(matrix))
        (inputs / "Dockerfile").write_text(
            "FROM nvidia/cuda:13.0.1-runtime-ubuntu24.04\n"
            f"RUN pip install -i {site.index.login_url} torch==2.14.1 '{wheel_url}{by_query.token}'\n"
        )
        command("init", "--from", inputs / "Dockerfile", *HOST, "--set", f"index_url={site.index.url}")
        command("plan", inputs / "matrix.yaml", *HOST, "--backend", "local", "--format", "json")
        command("run", inputs / "matrix.yaml", *site.flags, "--set", f"https_proxy={proxy}", *SAVE_ALL)
        shutil.rmtree(Path(os.environ["VALIDATOR_HOME"], "cache/wheels"))
        command("run", inputs / "matrix.yaml", *site.flags, "--locked", site.out, "--out", "again", *SAVE_ALL)
        for form in FILE_NAMES:
            command("report", site.out, "--format", form)
        if site.backend == "docker":
            cell = ["--cell", "cuda13.0-torch2.14.1", "--matrix", inputs / "matrix.yaml"]
            command("build", *cell, "--export", "context")
            command("build", *cell, "--gpus", "none", "--tag", tag := f"validator-test/planted:{seed}")
            assert {"PLAIN=ordinary", "MAX_NEW_TOKENS=512"} <= set(site.client.api.inspect_image(tag)["Config"]["Env"])
            thin = site.client.images.list(f"validator/{os.environ['VALIDATOR_STORE']}")
            said += [(one.id, json.dumps(one.history()).encode()) for one in thin]
            in_store = ["grep", "-rh", "url", "/store/packages", "--include", "direct_url.json"]
            volume = [f"{os.environ['VALIDATOR_STORE']}:/store"]
            said.append(
                (
                    "the store",
                    site.client.containers.run(tag, in_store, volumes=volume, network_mode="none", remove=True),
                )
            )
            assert plant.found_in(image(site.client, tag)) == []
            site.client.images.remove(tag)

    assert plant.found_in([*said, *files_in(site.folder, os.environ["VALIDATOR_HOME"])]) == []
    assert "HANDED=***" in next(site.out.glob("logs/*.log")).read_text()
    assert len({place for place, _ in plant.found_in(files_in(inputs))}) >= 2  # The search finds what is there.
