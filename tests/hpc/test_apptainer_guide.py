"""The guide's commands, with a real torch from PyPI, on a base that has no Python and no compiler."""

import re
import shlex

import pytest

from tests.support.sites import ROOT, Outcome

pytestmark = [pytest.mark.hpc, pytest.mark.wheels, pytest.mark.xdist_group("wheels")]


def test_the_guides_commands_run_a_matrix_with_a_real_torch(apptainer_site, bare_bases):
    site = apptainer_site
    images = site.empty_home()
    section = (ROOT / "docs/clusters.md").read_text().partition("## Apptainer")[2].partition("\n## ")[0]
    done = {}
    for name, *words in map(shlex.split, re.findall(r"^validator (.*)", section, re.M)):
        here = ["--gpus", "none", "--set", f"base_image={bare_bases}"] if name in ("run", "shell") else []
        done[name] = site.cli(name, *here, *words)

    assert re.search(r"container +this user can start one", done["doctor"].stdout), done["doctor"].stdout
    outcome = Outcome(done["run"], site.out)
    assert (outcome.code, outcome.verdicts) == (0, ["unverified"] * 2), outcome
    assert [cell["loaded"]["cudnn"][:4] for cell in outcome.cells] == ["9.24", "9.29"]
    assert outcome.checks()["nvrtc"]["facts"]["launcher"] == "cuda-python"
    assert (done["shell"].returncode, done["shell"].stdout) == (0, "2.14.1+cu130\n"), done["shell"].stderr
    assert done["clean"].returncode == 0 and not images.exists()
