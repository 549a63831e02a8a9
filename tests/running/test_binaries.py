"""The `binaries` check in a whole run."""

from tests.support import fakes
from tests.support.binaries import elf, fatbin


def test_the_store_warns_of_a_clash_and_the_cell_fails_for_it(local_site, index, tmp_path):
    wheels = index.folders["simple"] = fakes.stack(tmp_path / "served")
    fakes.wheel(wheels, "runner", "1.0", {"runner/libcore.so": elf(soname="cpu")})
    fakes.wheel(wheels, "runner-gpu", "1.0", {"runner/libcore.so": elf(fatbin("sm_90"))})
    outcome = local_site.run(packages=["runner", "runner-gpu"])
    assert outcome.verdicts == ["fail package-overwritten"], outcome
    assert outcome.cell["causes"][0]["package"] == "runner"
    assert "warning: runner and runner-gpu both install runner/libcore.so" in outcome.stderr
