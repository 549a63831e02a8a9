"""A workflow, or another of a project's files, in place of a matrix; and cells as a workflow's matrix."""

import json
import textwrap
from pathlib import Path

import pytest

from tests.support.matrices import matrix
from validator.commands import loading
from validator.matrix import expand
from validator.util.errors import UsageError

BLOCK = """\
matrix:
  os: [ubuntu-22.04, ubuntu-22.04-arm, windows-2022]
  torch-version: [2.8.0, 2.10.0]
  cuda-version: [cpu, cu128]
  abi: [old, new]
  shard: [1,2]
  exclude:
    - {torch-version: 2.8.0, abi: old}
    - {torch-version: 2.10.0, os: ubuntu-22.04}
    - {torch-version: 1.13.1}
  include:
    - {torch-version: 2.8.0, python-version: 3.10}
    - {os: ubuntu-latest, torch-version: nightly, cuda: 130, cuda_version: 13.0.1}
"""
STRATEGY = "strategy:\n" + textwrap.indent(f"fail-fast: false\n{BLOCK}", "  ")
JOB = "wheels:\n" + textwrap.indent(f"runs-on: ${{{{ matrix.os }}}}\n{STRATEGY}", "  ")
WORKFLOW = "on: push\njobs:\n" + textwrap.indent(JOB, "  ")


@pytest.fixture
def read(project):
    def cells(text, job=None):
        project({"ci.yml": text})
        found = loading.matrix_at(Path("ci.yml"), job)
        return [(cell.id, cell.arch) for cell in expand.expand(found)], found.notes

    return cells


@pytest.mark.parametrize("text", [WORKFLOW, JOB, STRATEGY, BLOCK, textwrap.indent(STRATEGY, "    ")])
def test_a_matrix_is_expanded_before_its_foreign_parts_are_dropped(read, text):
    cells, notes = read(text)
    assert cells == [
        ("cuda12.8-torch2.8.0-py3.10", None),
        ("cuda12.8-torch2.10.0", "aarch64"),
        ("cuda13.0.1-torch-nightly", "x86_64"),
    ]
    assert notes == (
        "left out the keys that are not axes of a cell: os, abi, shard",
        "left out 8 rows without CUDA",
        "left out 12 rows for Windows or macOS",
        "6 rows on Arm runners will be tested on aarch64 hosts only",
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("{include: [{cuda: 12-8, pytorch: 2.7.1}, {python: '3.12'}]}", ["cuda12.8-torch2.7.1"]),
        ("{stack: [{cuda: 12.6, torch: 2.7.1, big: true}], exclude: [{stack: {big: false}}]}", ["cuda12.6-torch2.7.1"]),
        ("{compute: [cu126, rocm6.3, cpu], torch: [2.7.1]}", ["cuda12.6-torch2.7.1"]),
        (
            "{base-image: ['nvidia/cuda:12.8.1-devel-rockylinux8'], torch: 2.8}",
            ["cuda12.8.1-torch2.8-rockylinux8-devel"],
        ),
        ("{image: ['nvcr.io/nvidia/pytorch:25.06-py3']}", ["image:nvcr.io/nvidia/pytorch:25.06-py3"]),
        ("{torch: [2.6.0], shard: '${{ fromJSON(inputs.shards) }}'}", ["cuda12.4-torch2.6.0"]),
        ("{cuda: [12.8], torch: [2.8], runner: [cpu]}", ["cuda12.8-torch2.8"]),
        ("{cuda: [11.8.0]}", ["cuda11.8.0-torch2.7"]),
    ],
)
def test_other_ways_of_writing_a_matrix(read, body, expected):
    assert [name for name, _ in read(f"strategy: {{matrix: {body}}}")[0]] == expected


SEVERAL = """
    jobs:
      lint: {strategy: {matrix: {python: ['3.12']}}}
      old: {strategy: {matrix: {cuda: [12.6]}}, steps: [{run: pip install torch==2.7.1}]}
      new: {strategy: {matrix: {cuda: [13.0], torch: [2.11]}}}
      computed: {strategy: {matrix: {torch: [2.11], cuda: "${{ fromJSON(needs.a.outputs.b) }}"}}}
"""


def test_a_job_is_chosen_by_name(read, cli):
    assert read(SEVERAL, "old") == (
        [("cuda12.6-torch2.7.1", None)],
        ("the matrix has no torch axis, so torch is taken from ci.yml:3",),
    )
    for job, words in [
        (None, "choose one with --job: old, new$"),
        ("neww", "did you mean 'new'"),
        ("lint", "has no CUDA or torch axis"),
        ("computed", "ci.yml:5: `cuda` is computed while the workflow runs.*--cuda"),
    ]:
        with pytest.raises(UsageError, match=words):
            read(SEVERAL, job)
    listed = cli("list", "ci.yml", "--job", "computed", "--cuda", "12.8,13.0", "--format", "github")
    rows = [
        {"id": f"cuda{cuda}-torch2.11", "cuda": cuda, "cudnn": "bundled", "torch": "2.11"} for cuda in ("12.8", "13.0")
    ]
    assert (json.loads(listed.stdout), listed.stdout.count("\n")) == ({"include": rows}, 1)


@pytest.mark.parametrize(
    "text",
    [
        "matrix: {cuda: 12.8, torch: 2.8, shard: [1, 2]}",
        "matrix: {cuda-version: 12.8, torch-version: 2.8, cudn: 9.10}",
        "matrix: {cuda-version: 12.8, torch-version: 2.8, shard: 1}\nsuite: quick",
    ],
)
def test_a_mistyped_key_in_a_matrix_of_our_own_is_still_an_error(read, text):
    with pytest.raises(UsageError, match="unknown key"):
        read(text)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("Dockerfile.gpu", "FROM a", "validator run --dockerfile Dockerfile.gpu"),
        ("requirements.txt", "torch", r"packages: \[requirements.txt\]"),
        ("uv.lock", "version = 1", "validator init --from uv.lock"),
        ("environment.yml", "dependencies: [python]", "is a conda environment, not a matrix"),
    ],
)
def test_another_of_the_projects_files_says_what_to_type(project, name, text, words):
    project({name: text})
    with pytest.raises(UsageError, match=words):
        loading.matrix_at(Path(name))


def test_plan_sees_an_axis_that_cannot_reach_the_image(project, cli):
    project({"Dockerfile": "FROM nvidia/cuda:12.8.1-base-ubuntu24.04\nARG V=2.8.0\nRUN pip install torch==$V"})
    flags = ["--torch", "2.8,2.10", "--offline", "--driver", "580", "--gpu", "A100", "--format", "json"]
    as_it_is, newer = json.loads(cli("plan", "--dockerfile", "Dockerfile", *flags).stdout)["cells"]
    assert (as_it_is["verdict"], newer["verdict"]) == ("unverified", "fail")
    assert newer["causes"][0]["fix"].startswith(
        'Dockerfile takes torch from the argument V: set `args: {V: "{torch}"}`'
    )


def test_plan_and_run_skip_a_row_for_another_cpu(project, cli, local_site):
    project({"ci.yml": WORKFLOW})
    planned = cli("plan", "ci.yml", "--offline", "--driver", "580", "--gpu", "H100", "--format", "json")
    assert [cell["verdict"] == "skip" for cell in json.loads(planned.stdout)["cells"]] == [False, True, False]
    assert "note: left out 8 rows without CUDA" in planned.stderr

    project(
        {
            "ci.yml": "strategy: {matrix: {include: [{cuda: 130, torch: 2.11, os: ubuntu-24.04-arm}, "
            "{cuda: 130, torch: 2.14, os: ubuntu-24.04}]}}"
        }
    )
    outcome = local_site.again("ci.yml", *(f"--set={key}={value}" for key, value in local_site.settings.items()))
    assert sorted(outcome.verdicts) == ["skip other-cpu-architecture", "unverified"], outcome

    empty = cli("report", local_site.out, "--format", "github")
    assert (json.loads(empty.stdout), "no cell was measured on a GPU" in empty.stderr) == ({"include": []}, True)
    (measured,) = (cell for cell in outcome.cells if cell["verdict"] == "unverified")
    measured |= {"verdict": "limited", "gpu": "H100", "ran_on_gpu": True}
    for cell in outcome.cells:
        cell["gpu"] = "H100"
    (local_site.out / "report.json").write_text(json.dumps(outcome.report))
    (row,) = json.loads(cli("report", local_site.out, "--format", "github").stdout)["include"]
    assert (row["id"], row["verdict"], row["torch_build"]) == (measured["id"], "limited", "cu130")
    assert json.loads(cli("report", local_site.out, "--format", "github", "--strict").stdout) == {"include": []}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("dockerfile: {args: {A: '{troch}'}}", "did you mean 'torch'"),
        ("dockerfile: {args: {HF_TOKEN: written-out}}", "pass it as a secret"),
        ("dockerfile: {args: {INDEX: 'https://me:word@pkgs.test'}}", "pass it as a secret"),
        ("dockerfile: {stagee: a}", "unknown key"),
        ("dockerfile: Dockerfile\npackages: [rich]", "would have no effect"),
    ],
)
def test_a_mistake_under_dockerfile_is_refused(text, words):
    with pytest.raises(UsageError, match=words):
        matrix(text)


@pytest.mark.parametrize(
    ("name", "text", "value", "is_refused"),
    [
        ("PIP_INDEX_URL", "${GIVEN}", "https://ann:hunter22@pkgs.test/simple", True),
        ("REPO", "https://${GIVEN}@git.test/app.git", "hunter22", True),
        ("GH", "${GH_PAT}", "hunter22", True),
        ("ANY", "${GIVEN}", "hunter22", True),
        ("PIP_INDEX_URL", "${GIVEN}", "https://pkgs.test/simple", False),
        ("APP_VERSION", "${GIVEN}", "release-candidate", False),
        ("CUDA_KEYRING", "cuda-keyring_1.1-1_all.deb", "", False),
        ("BASE", "ubuntu:24.04@sha256:" + "0a" * 32, "", False),
    ],
)
def test_a_build_argument_is_judged_once_it_is_filled_in(cli, tmp_path, name, text, value, is_refused):
    (tmp_path / "Dockerfile").write_text("FROM nvidia/cuda:13.0.1-runtime-ubuntu24.04\nRUN pip install torch")
    (tmp_path / "matrix.yaml").write_text(f"torch: 2.11\ndockerfile: {{args: {{{name}: '{text}'}}}}")
    env = {"GIVEN": value, "GH_PAT": value, "DOCKER_HOST": f"unix://{tmp_path}/no-engine.sock"}
    done = cli("run", "--backend", "docker", env=env)
    assert (done.returncode, "pass it as a secret" in done.stderr) == (2 if is_refused else 3, is_refused), done.stderr
    assert "hunter22" not in done.stdout + done.stderr
