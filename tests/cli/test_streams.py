import os
import subprocess

import pytest

from tests.support.sites import Outcome


@pytest.mark.parametrize(("cudnn", "code"), [("9.24", 0), ("9.20", 1)])
def test_a_reader_that_leaves_early_changes_neither_the_run_nor_its_exit_code(local_site, cudnn, code):
    local_site.matrix(cudnn=cudnn)
    reading, writing = os.pipe()
    os.close(reading)
    process = local_site.cli("run", *local_site.flags, capture_output=False, stdout=writing, stderr=writing)
    os.close(writing)
    assert (process.returncode, Outcome(process, local_site.out).report["interrupted"]) == (code, False)


def test_stdout_on_a_full_disk_is_named_as_that(cli):
    with open("/dev/full", "w") as full:
        done = cli(
            "list", "--cuda", "13.0", "--torch", "2.11", capture_output=False, stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (
        3,
        "error: the results cannot be written to stdout: No space left on device\n",
    )
