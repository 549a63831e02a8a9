"""Provisioned cells under Apptainer, and what must not reach them from the host."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.hpc.conftest import CONDA_PYTHON
from tests.hpc.unprivileged import APPTAINER, NOBODY
from tests.running.test_own_code import BACKEND, PROJECT, SHOW_STAMP
from tests.support import fakes
from tests.support.services import wait_for
from tests.support.sites import Outcome

pytestmark = [pytest.mark.hpc, pytest.mark.xdist_group("apptainer")]

ISOLATED = {
    "not root": f'test "$(id -u)" = {os.geteuid() or NOBODY}',
    "no inherited variable": 'test -z "$LEAK$OLD_LEAK$PLAIN_LEAK$ftp_proxy"',
    "no inherited folder": "test ! -e /leak",
    "an empty home": 'touch ~/file && test ! -e "$HOSTS_FOLDER"',
    "a store that cannot change": 'if touch "$VIRTUAL_ENV/file"; then exit 1; fi',
    "an image that cannot change": "if touch /etc/file; then exit 1; fi",
    "only loopback": 'test "$(grep -c : /proc/net/dev)" = 1',
    "its own name": "python -c 'import socket as s; s.create_server((s.gethostbyname(s.gethostname()), 0))'",
    "a large tmp": "head -c 70000000 /dev/zero > /tmp/file",
    "text as written": """test "$TEXT" = 'a=1,b=$(id) "c"'""",
    "the way to the driver": 'test "$LD_LIBRARY_PATH" = /usr/local/cuda/lib64:/.singularity.d/libs',
}


@pytest.mark.hpc_quick
def test_a_matrix_runs_on_the_pulled_base_and_nothing_of_the_host_reaches_it(apptainer_site, session_engine, bases):
    site, base = apptainer_site, f"{bases}:13.0.1-runtime-ubuntu24.04"
    site.write("shadow/torch.py", "raise ImportError('this is the torch of the host')")
    shadow = site.folder / "shadow"
    host = {
        "APPTAINERENV_LEAK": "1",
        "SINGULARITYENV_OLD_LEAK": "1",
        "PLAIN_LEAK": "1",
        "ftp_proxy": "http://127.0.0.1:9",
        "APPTAINER_BIND": "/etc:/leak",
        "APPTAINER_WRITABLE_TMPFS": "1",
        "APPTAINERENV_FAKE_TORCH": "segfault",
        "PYTHONUSERBASE": shadow,
    }
    variables = {"TEXT": 'a=1,b=$(id) "c"', "HOSTS_FOLDER": str(shadow), "LD_LIBRARY_PATH": "/usr/local/cuda/lib64"}
    checks = [{"name": name, "run": command} for name, command in ISOLATED.items()]
    outcome = site.run(cudnn=["9.20", "9.24"], checks=checks, variables=variables, env=host)
    assert outcome.verdicts == ["fail cudnn-version-incompatible", "unverified"], outcome
    assert {name: outcome.checks(1)[name]["status"] for name in ISOLATED} == dict.fromkeys(ISOLATED, "pass")
    cell, digest = outcome.cells[1], session_engine[0].images.get_registry_data(base).id
    assert (cell["backend"], cell["resolved"]["image"], cell["resolved"]["digest"]) == ("apptainer", base, digest)
    assert cell["resolved"]["image_requirement"] == ["cuda>=13.0"]
    assert any(path.startswith("/usr/local/cuda/lib64/libnvrtc") for path in cell["loaded"]["libraries"]["kernel"])
    assert outcome.report["hosts"][0]["engine"].startswith("apptainer 1.")


def test_the_local_backend_shares_the_wheels_but_not_the_environments(apptainer_site):
    site = apptainer_site
    site.empty_home()
    checks = [{"name": "script", "run": "greet"}]
    script = {"helper-1.0.data/scripts/greet": "#!python\nimport torch"}
    packages = [str(fakes.wheel(site.folder, "helper", "1.0", script))]
    first = site.run(checks=checks, packages=packages)
    assert (first.verdicts, first.checks()["script"]["status"]) == (["unverified"], "pass"), first
    site.flags[1], site.index.requests[:] = "local", []
    assert site.run(packages=packages).verdicts == ["unverified"]
    assert [name for name in site.index.downloads if name.startswith("torch")] == []
    assert len([*site.folder.glob("home/store/envs/*/bin/greet")]) == 2


def test_a_python_of_the_host_is_bound_in_without_its_packages_and_libraries(apptainer_site, bare_bases):
    site, conda = apptainer_site, apptainer_site.folder / "conda"
    shutil.copytree(CONDA_PYTHON, conda, symlinks=True)
    (conda / "lib/libcudnn.so.9").write_bytes(fakes.library("libcudnn.so.9", "9.1.0"))
    site.env["PATH"] = f"{APPTAINER}/bin:conda/bin:/usr/bin:/bin"
    names = ("lib/libcudnn.so.9", "lib/libstdc++.so.6", "lib/python3.12/site-packages")
    checks = [{"name": name, "run": f"cd /opt/validator-python && test ! -e {name}"} for name in names]
    outcome = site.run(base_image=bare_bases, torch="2.11.0", python="3.12", checks=checks)
    assert outcome.verdicts == ["unverified"], outcome
    assert outcome.cell["loaded"]["python"].startswith("3.12.")
    assert "is bound into the image" in outcome.log() and "adding" not in outcome.log()


def test_the_compiler_that_torch_needs_and_system_packages_are_added_without_root(apptainer_site, bare_bases):
    site = apptainer_site
    images = site.empty_home()
    compiles = "echo '#include <Python.h>' | gcc -c -x c -I/usr/include/python3.11 - && jq --version"
    keys = {"base_image": bare_bases, "system_packages": ["jq"], "checks": [{"name": "compiles", "run": compiles}]}
    outcome = site.run(**keys)
    assert (outcome.verdicts, outcome.cell["resolved"]["compiler"]) == (["unverified"], True), outcome
    assert "adding Python, a C compiler, jq" in outcome.log()
    assert len([*images.glob("*/usr/bin/gcc")]) == 1 < len([*images.glob("*/usr/bin/apt")])
    assert "adding" not in site.again().log()

    broken = site.run(**{**keys, "apt_mirror": f"{site.index.root}/no-packages"}, torch="2.11.0")
    assert broken.verdicts == ["error python-unavailable"] and "apt_mirror" in broken.stdout, broken
    assert [*images.glob(".draft-*")] == []
    assert site.cli("clean", "--backend", "apptainer").returncode == 0
    assert not images.exists()


def test_a_project_is_built_against_each_cells_torch(apptainer_site):
    site = apptainer_site
    for name, text in {"backend.py": BACKEND, "pyproject.toml": PROJECT, "code.txt": "one"}.items():
        site.write(f"project/{name}", text)
    outcome = site.run(
        cudnn=["9.24", "9.25"], packages=["./project"], checks=[SHOW_STAMP], variables={"FLAVOUR": "a,b"}
    )
    assert outcome.verdicts == ["unverified"] * 2, outcome
    assert "[stamp] one 92401 a,b" in outcome.log(0) and "[stamp] one 925" in outcome.log(1)
    assert "building" not in site.again().log()


def test_only_a_check_that_asks_for_the_network_gets_it(apptainer_site):
    fetch = f"python -c 'import urllib.request as u; u.urlopen(\"{apptainer_site.index.url}/torch/\")'"
    outcome = apptainer_site.run(checks=[{"name": "on", "run": fetch, "network": True}, {"name": "off", "run": fetch}])
    assert [outcome.checks()[name]["status"] for name in ("on", "off")] == ["pass", "fail"], outcome


def test_shell_and_bisect(apptainer_site):
    site = apptainer_site
    site.matrix(variables={"WORD": "mine"})
    show = 'python -c "import torch; print(torch.__version__)"; echo $WORD $CUDA_VERSION; cat; exit 7'
    done = site.cli("shell", "cuda13.0-*", *site.flags, "--", "sh", "-c", show, input="typed\n")
    assert (done.returncode, done.stdout) == (7, "2.14.1+cu130\nmine 13.0.1\ntyped\n"), done.stderr
    done = site.cli("bisect", *site.flags, "--axis", "cudnn", "--good", "9.24", "--bad", "9.20")
    assert "9.24" in done.stdout and "cudnn-version-incompatible" in done.stdout, done.stderr


def lingering(marker):
    """The processes that have this among their variables."""
    found = subprocess.run(f"grep -als {marker} /proc/[0-9]*/environ", shell=True, capture_output=True, text=True)
    return [Path(path).parent.name for path in found.stdout.split()]


@pytest.mark.parametrize("end", ["timeout", "ctrl-c"])
def test_no_process_outlives_a_cell_that_is_stopped(apptainer_site, end):
    site, marker = apptainer_site, f"marker{os.getpid()}"
    detach = "setsid sh -c 'trap \"\" TERM; export STARTED=$MARKER-started; exec sleep 600' & sleep 600"
    site.matrix(
        variables={"MARKER": marker},
        checks=[{"name": "hang", "run": detach, "timeout": 3 if end == "timeout" else 600}],
    )
    with site.start() as process:
        wait_for(lambda: lingering(f"{marker}-started") or process.poll() is not None, 200)
        if end == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        process.communicate(timeout=60)
    outcome = Outcome(process, site.out)
    assert (outcome.code, outcome.verdicts) == (
        (1, ["fail check-timeout"]) if end == "timeout" else (130, ["error interrupted"])
    )
    assert lingering(marker) == []
