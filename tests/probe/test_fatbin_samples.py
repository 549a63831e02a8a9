"""The driver's sample, against a stand-in libcuda that answers by the first cubin's architecture."""

import os
import subprocess
import sys

import pytest

from tests.support.binaries import elf, fatbin, write
from tests.support.sites import ROOT

DRIVER = """
#include <unistd.h>
int cuInit() { sleep(SECONDS_TO_START); return 0; }
int cuDeviceGet() { return 0; } int cuCtxSetCurrent() { return 0; }
int cuDevicePrimaryCtxRetain() { return 0; } int cuModuleUnload() { return 0; } int cuGetErrorName() { return 0; }
int cuDeviceGetAttribute(int *value, int which) { *value = which == 75 ? 9 : 0; return 0; }
int cuModuleLoadData(void **module, const int *fatbin) {
    if (fatbin[11] == 61) sleep(600);
    if (fatbin[11] == 62) *(volatile int *)0 = 0;
    return fatbin[11] == 90 ? 0 : 209;
}
"""
ASK = """
import sys
from validator.binaries import scan, trees
from validator.probe.checks import binaries
binaries.SECONDS = 2
tree = trees.Folder()
print([answer[1:] for answer in binaries.ask_driver(scan.take_inventory(tree.list([sys.argv[1]]), tree), 60)])
"""


@pytest.mark.parametrize(
    ("start", "third", "more"), [(0, "sm_90a", [(2, 0)]), (3, "sm_90a", [(2, 0)]), (0, "sm_61", []), (0, "sm_62", [])]
)
def test_the_answers_after_a_slow_start_and_before_a_hang_or_a_crash_are_kept(tmp_path, start, third, more):
    write(tmp_path, {"app/ops.so": elf(fatbin("sm_90") * 3 + fatbin("sm_80") * 2 + fatbin(third))})
    build = ["cc", "-shared", "-fPIC", f"-DSECONDS_TO_START={start}", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    env = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-c", ASK, tmp_path / "app"], env=env, cwd=ROOT, text=True)
    assert said.strip() == str([(0, 0), (1, 209), *more])
