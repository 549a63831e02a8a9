"""A public package never takes a private one's place, and the hashes that a project pins hold."""

import hashlib
import json
import re
import shutil
import tarfile

import pytest
import yaml

from tests.support import fakes
from validator.util.disk import sha256_of

WRONG = "sha256:" + "0" * 64


@pytest.fixture
def public(local_site, wheel_folder, tmp_path):
    """The main index's folder, where a stranger has published the private names in a higher version."""
    folder = local_site.index.folders["simple"] = shutil.copytree(wheel_folder, tmp_path / "public")
    for name in ("acme-core", "acme-utils", "six"):
        fakes.wheel(folder, name, "99.0")
    return folder


@pytest.fixture
def private(tmp_path, public):
    folder = tmp_path / "private"
    fakes.wheel(folder, "acme-core", "1.0", requires=["acme-utils", "numpy"])
    fakes.wheel(folder, "acme-utils", "1.0")
    with fakes.Index(folder) as index:
        index.folder = folder
        yield index


def installed(outcome):
    assert outcome.verdicts == ["unverified"], outcome
    lock = outcome.cell["resolved"]["lock"]
    return {pin["name"]: pin["version"] for pin in lock if pin["name"].startswith(("acme", "six"))}


def planned(site, env=None, **keys):
    """What a run would install, from the same resolver, in a third of a run's time."""
    site.matrix(**keys)
    done = site.cli("plan", "--backend", "local", "--gpu", "H100", "--driver", "580", "--format", "json", env=env)
    (cell,) = json.loads(done.stdout)["cells"]
    return {pin["name"]: pin["version"] for pin in cell["resolved"]["lock"] if pin["name"].startswith(("acme", "six"))}


PRIVATE = {"acme-core": "1.0", "acme-utils": "1.0"}
PROJECT = '[project]\nname = "app"\ndependencies = ["acme-core"]\n'
INSTEAD_OF_MAIN = {
    "requirements.txt": "acme-core\n--index-url {url}",
    "short.txt": "-i {url}/\nacme-core>=1",
    "uv/pyproject.toml": PROJECT + '[[tool.uv.index]]\nurl = "{url}"\ndefault = true',
    "poetry/pyproject.toml": PROJECT + '[[tool.poetry.source]]\nname = "acme"\nurl = "{url}"',
    "environment.yml": "dependencies:\n  - pip:\n    - --index-url {url}\n    - acme-core",
}
BESIDE_MAIN = {
    "extra.txt": "--extra-index-url {url}\nacme-core",
    "both.txt": "--index-url {url}\n--extra-index-url {main}\nacme-core",
    "links.txt": "--find-links {folder}\nacme-core",
    "extra/pyproject.toml": PROJECT + '[[tool.uv.index]]\nurl = "{url}"',
}


def listing(site, private, name):
    text = (INSTEAD_OF_MAIN | BESIDE_MAIN)[name]
    site.write(name, text.format(url=private.url, main=site.index.url, folder=private.folder))
    return [name, "six"]


@pytest.mark.parametrize("name", INSTEAD_OF_MAIN | BESIDE_MAIN)
def test_what_a_private_index_has_comes_from_there(local_site, private, name):
    packages = listing(local_site, private, name)
    assert planned(local_site, packages=packages) == PRIVATE | {"six": "99.0"}
    next(private.folder.glob("acme_utils-*")).unlink()
    if name in BESIDE_MAIN:
        assert planned(local_site, packages=packages)["acme-utils"] == "99.0"
    else:
        outcome = local_site.again()
        assert (outcome.code, outcome.verdicts) == (3, ["error mirror-incomplete"]), outcome
        assert f"acme-utils is taken only from {private.url}" in outcome.cell["causes"][0]["summary"]


def test_the_matrix_takes_the_options_for_its_whole_list_or_for_one_entry(local_site, private):
    assert local_site.run(packages=["acme-core", "six", f"--index-url {private.url}"]).code == 3
    assert installed(local_site.run(packages=[f"acme-core --index-url {private.url}", "six"])) == PRIVATE | {
        "six": "99.0"
    }


def test_each_file_keeps_to_its_own_index(local_site, private, public):
    with fakes.Index(public) as proxy:
        local_site.write("a.txt", f"--index-url {proxy.url}\nsix")
        outcome = local_site.run(packages=["a.txt", listing(local_site, private, "requirements.txt")[0]])
        assert installed(outcome) == PRIVATE | {"six": "99.0"}


def test_a_version_that_the_private_index_lacks_is_not_sought_in_public(local_site, private):
    outcome = local_site.run(packages=[f"--extra-index-url {private.url}", "acme-core>=2"])
    assert outcome.code and "acme-core is taken only from" in outcome.cell["causes"][0]["summary"], outcome


@pytest.mark.parametrize("status", [401, 403])
def test_a_lapsed_login_is_an_error_and_no_reason_to_look_elsewhere(local_site, private, status):
    private.fail("", status=status)
    assert local_site.run(packages=listing(local_site, private, "extra.txt")).verdicts == ["error index-auth-failed"]


def test_a_wheelhouse_comes_after_a_projects_index_and_before_the_main_one(local_site, private, public):
    packages = listing(local_site, private, "extra.txt")
    assert installed(local_site.run(packages=packages, wheelhouse=str(public), index_url=None)) == PRIVATE | {
        "six": "99.0"
    }
    assert installed(local_site.run(packages=["acme-core"], wheelhouse=str(private.folder))) == PRIVATE


def test_the_hosts_own_extra_index_counts(local_site, private):
    env = {"UV_DEFAULT_INDEX": local_site.index.url, "PIP_EXTRA_INDEX_URL": private.url}
    assert installed(local_site.run(packages=["acme-core"], index_url=None, env=env)) == PRIVATE


def test_init_keeps_each_commands_index(local_site, private):
    steps = f"RUN pip install torch==2.14.1 six\nRUN pip install --index-url {private.url} acme-core"
    local_site.write("Dockerfile", f"FROM nvidia/cuda:13.0.1-runtime-ubuntu24.04\n{steps}")
    drafted = local_site.cli("init", "--from", ".", "--offline", "--gpu", "H100", "--driver", "580", "--format", "json")
    assert f'"acme-core --index-url {private.url}"' in json.loads(drafted.stdout)["matrix"]
    assert '- "six"' in json.loads(drafted.stdout)["matrix"]


LOCKS = {
    "requirements.txt": "six==99.0 \\\n    --hash={other} \\\n    --hash={hash}",
    "by-url.txt": "six @ {url} --hash={hash}",
    "by-path.txt": "./public/{file} --hash={hash}",
    "constrained.txt": "six\n-c requirements.txt",
    "uv.lock": '[[package]]\nname = "app"\nsource = {{virtual = "."}}\ndependencies = [{{name = "six"}}]\n'
    '[[package]]\nname = "six"\nversion = "99.0"\nwheels = [{{url = "{url}", hash = "{hash}"}}]',
    "poetry.lock": '[[package]]\nname = "six"\nversion = "99.0"\nfiles = [{{file = "{file}", hash = "{hash}"}}]',
    "pylock.toml": '[[packages]]\nname = "six"\nversion = "99.0"\n'
    'wheels = [{{url = "{url}", hashes = {{sha256 = "{hex}"}}}}]',
}


@pytest.mark.parametrize("name", LOCKS)
def test_other_bytes_than_the_pinned_ones_are_never_run(local_site, public, name):
    wheel = next(public.glob("six-*"))
    values = {"hex": sha256_of(wheel), "file": wheel.name, "url": f"{local_site.index.url}/files/{wheel.name}"}
    local_site.write("pyproject.toml", '[project]\nname = "app"\ndependencies = ["six"]')
    for file, text in LOCKS.items():
        local_site.write(file, text.format(hash=f"sha256:{values['hex']}", other=WRONG, **values))
    assert planned(local_site, packages=[name]) == {"six": "99.0"}
    fakes.wheel(public, "six", "99.0", {"six.py": "print('swapped')"})
    outcome = local_site.again()
    assert (outcome.code, outcome.verdicts, outcome.cell["checks"]) == (3, ["error hash-mismatch"], []), outcome
    replanned = local_site.cli("plan", "--backend", "local", "--gpu", "H100", "--driver", "580", "--format", "json")
    assert json.loads(replanned.stdout)["cells"][0]["causes"][0]["id"] == "hash-mismatch"


def test_a_file_that_was_added_to_a_release_does_not_displace_the_pinned_one(local_site, public):
    pinned = sha256_of(next(public.glob("six-*")))
    fakes.wheel(public, "six", "99.0", tag=fakes.linux_tag())
    local_site.write("requirements.txt", f"six==99.0 --hash=sha256:{pinned}")
    assert pinned in [pin["sha256"] for pin in local_site.run(packages=["requirements.txt"]).cell["resolved"]["lock"]]


def test_other_algorithms_are_checked_too(local_site, public):
    for data, verdict in ((next(public.glob("six-*")).read_bytes(), "unverified"), (b"", "error hash-mismatch")):
        local_site.write("requirements.txt", f"six==99.0 --hash=sha512:{hashlib.sha512(data).hexdigest()}")
        assert local_site.run(packages=["requirements.txt"]).verdicts == [verdict]


def test_a_pin_that_gives_way_or_does_not_apply_takes_its_hash_with_it(local_site, public):
    lines = ["torch==2.11.0", "nvidia-cudnn-cu13==9.19.0.56", 'six==99.0 ; python_version < "3.9"']
    local_site.write("requirements.txt", "".join(f"{line} --hash={WRONG}\n" for line in lines))
    assert installed(local_site.run(packages=["requirements.txt", "six"])) == {"six": "99.0"}


@pytest.mark.parametrize("line", ["acme-src==1.0 --hash={hash}", "acme-src @ {url}#{fragment}"])
def test_a_source_archive_is_checked_before_it_is_built(local_site, public, line):
    with tarfile.open(public / "acme_src-1.0.tar.gz", "w:gz") as archive:
        archive.add(local_site.write("setup.py", "raise SystemExit('it ran')"), "acme_src-1.0/setup.py")
    url = f"{local_site.index.url}/files/acme_src-1.0.tar.gz"
    text = line.format(hash=WRONG, url=url, fragment=WRONG.replace(":", "="))
    local_site.write("requirements.txt", f"--find-links {local_site.index.root}/links\n{text}")
    local_site.index.fail("^/links", status=200, body=f'<a href="{url}">acme_src-1.0.tar.gz</a>'.encode())
    assert local_site.run(packages=["requirements.txt"]).verdicts == ["error hash-mismatch"]


BUILDS = {
    "pip.conf": "COPY pip.conf /etc/pip.conf\nRUN pip install acme-core",
    "pip config": "RUN pip config set global.index-url {url} && pip install acme-core",
    "folder": "COPY private /wheels\nRUN pip install --no-index --find-links /wheels acme-core",
    "variable": "ENV PIP_FIND_LINKS=/wheels\nCOPY private /wheels\nRUN pip install acme-core",
    "uv sync": "ENV UV_INDEX={url}\nCOPY pyproject.toml .\nRUN uv sync",
    "heredoc": "COPY <<EOF /r.txt\n-i {url}\nacme-core==1.0 --hash=sha256:{hash}\nEOF\nRUN pip install -r /r.txt",
    "secret": "RUN pip install --index-url $(cat /run/secrets/index) acme-core",
    "argument": 'ARG INDEX\nRUN pip install --extra-index-url "${{INDEX}}" acme-core',
}


@pytest.mark.parametrize("name", BUILDS)
def test_however_a_dockerfile_names_its_index_the_matrix_from_it_keeps_to_it(local_site, private, name):
    steps = BUILDS[name].format(url=private.url, hash=sha256_of(next(private.folder.glob("acme_core-*"))))
    local_site.write("Dockerfile", f"FROM nvidia/cuda:13.0.1-runtime-ubuntu24.04\nRUN pip install torch\n{steps}")
    local_site.write("pip.conf", f"[global]\nindex-url = {private.url}")
    local_site.write("pyproject.toml", PROJECT)
    drafted = local_site.cli(
        "init", "--from", "Dockerfile", "--offline", "--gpu", "H100", "--driver", "580", "--format", "json"
    )
    matrix = json.loads(drafted.stdout)["matrix"]
    packages, unknown = yaml.safe_load(matrix)["packages"], re.findall(r"\$\{(\w+)\}", matrix)
    assert (bool(unknown), "--hash" in matrix) == (name in ("secret", "argument"), name == "heredoc")
    assert not unknown or local_site.run(packages=packages).code == 2
    assert planned(local_site, dict.fromkeys(unknown, private.url), packages=packages) == PRIVATE


@pytest.mark.parametrize(
    "settings",
    [
        '[tool.uv.sources]\nacme-core = {{index = "a"}}\n[[tool.uv.index]]\nname = "a"\nurl = "{url}"',
        '[tool.uv.pip]\nindex-url = "{url}"',
        '[[tool.pdm.source]]\nname = "a"\nurl = "{url}"',
        '[tool.uv]\nfind-links = ["../private"]',
    ],
)
@pytest.mark.long_after_first
def test_a_local_project_keeps_its_indexes_and_its_extras(local_site, private, settings):
    backend = "import shutil\ndef build_wheel(to, *_, **__): return shutil.copy('app-1.0-py3-none-any.whl', to)[-24:]"
    local_site.write("app/backend.py", backend)
    fakes.wheel(local_site.folder / "app", "app", "1.0", requires=["acme-core ; extra == 'all'"])
    project = '[project]\nname = "app"\nversion = "1.0"\noptional-dependencies.all = ["acme-core"]\n'
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    local_site.write("app/pyproject.toml", project + build + settings.format(url=private.url))
    assert installed(local_site.run(packages=["./app"])) == {}
    assert local_site.run("matrix.yaml", "--locked", local_site.out, packages=["./app[all]"]).code == 3
    local_site.write("requirements.txt", "-e ./app[all]")
    assert installed(local_site.run(packages=["requirements.txt"])) == PRIVATE


def test_a_local_wheel_keeps_its_extras(local_site, public):
    wheel = fakes.wheel(local_site.folder, "app", "1.0", requires=["six ; extra == 'all'"])
    assert installed(local_site.run(packages=[wheel.name])) == {}
    assert local_site.run("matrix.yaml", "--locked", local_site.out, packages=[f"{wheel.name}[all]"]).code == 3
    assert installed(local_site.again()) == {"six": "99.0"}


def test_a_pylock_that_names_no_index_gives_its_own_files(local_site, private):
    files = {name: f"{private.url}/files/{name.replace('-', '_')}-1.0-py3-none-any.whl" for name in PRIVATE}
    entries = (
        f'[[packages]]\nname = "{name}"\nversion = "1.0"\nwheels = [{{url = "{files[name]}"}}]' for name in files
    )
    local_site.write("pylock.toml", "\n".join(entries))
    assert installed(local_site.run(packages=["pylock.toml"])) == PRIVATE


def test_a_lock_of_the_public_package_does_not_stand_for_the_private_one(local_site, private):
    flags, packages = ("matrix.yaml", "--locked", local_site.out), ["acme-core", f"--index-url {private.url}"]
    assert installed(local_site.run(packages=["acme-core"])) == {"acme-core": "99.0"}
    assert local_site.run(*flags, packages=packages).verdicts == ["error not-locked"]
    assert installed(local_site.again()) == installed(local_site.again(*flags)) == PRIVATE
