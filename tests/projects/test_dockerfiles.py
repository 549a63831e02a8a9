"""Reading Dockerfiles and their shell commands, and working out what a cell changes in them."""

from dataclasses import replace
from pathlib import Path

import pytest

from validator.catalog.images import DEFAULT_TEMPLATE
from validator.matrix.model import UserDockerfile
from validator.projects import dockerfile_cells, dockerfiles, shell
from validator.projects.dockerfile_cells import Goal
from validator.projects.dockerfiles import Dockerfile
from validator.resolving import base_images
from validator.util.errors import UsageError

AWKWARD = """\ufeff# syntax=docker/dockerfile:1
ARG A=1 B="x y" C  # a comment
from --platform=$BUILDPLATFORM \\
  ubuntu:22.04 as one
ENV OLD style value
ENV X=1 \\
   # between lines

   Y="a \\"b"
RUN python -c "print(1 << 2)"
RUN --mount=type=cache,target=/a python3 - <<'PY' && cat <<-END
from torch import nn
PY
\tFROM nowhere
\tEND
COPY ["a b", "c"]
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${V%.*}", "12.8"),
        ("${V%%.*}|${V#*.}|${V##*.}", "12|8.1|1"),
        ("cu${V//./} ${V/./-} ${V:0:4}", "cu1281 12-8.1 12.8"),
        ("${EMPTY:-${V}} ${EMPTY-no}${UNSET-yes}", "12.8.1 yes"),
        ("src_${V:+remote}${EMPTY:+no}", "src_remote"),
        ("'$V' \"$V\" \\$V", "$V 12.8.1 $V"),
        ("cu$(echo $V | tr -d .)-$UNSET", f"cu{shell.UNKNOWN}-{shell.UNKNOWN}"),
    ],
)
def test_variables_are_expanded(text, expected):
    assert shell.expand(text, {"V": "12.8.1", "EMPTY": ""}) == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('if [ "$GPU" = "1" ]; then a; else b; fi', ["a"]),
        ('if [ "$GPU" != 1 ]; then a; elif [[ $GPU == 1* && x ]]; then b; else c; fi', ["b", "c"]),
        ('if [ -z "$GPU" ] || [ "$GPU" = 0 ]; then a; fi; b', ["b"]),
        ('if [ "$UNSET" = 1 ]; then a; else b; fi', ["a", "b"]),
        ("case $GPU in 0|no) a;; 1) b;; *) c;; esac", ["b"]),
        ('[ "$GPU" = 0 ] && a; [ "$GPU" = 0 ] || b', ["b"]),
        ("[ ${#GPU} -gt 0 ] && V=pinned || V=any; a $V", ["a|pinned"]),
        ('export P="x y"; Q=z; a $P "$P" $Q', ["a|x|y|x y|z"]),
        ("a && b c>=1 d  # e", ["a", "b|c|d"]),
    ],
)
def test_a_script_gives_the_commands_that_would_run(script, expected):
    assert ["|".join(command.words) for command in shell.commands(script, {"GPU": "1"})] == expected


def test_awkward_syntax_is_read_as_docker_reads_it(project):
    project({"Dockerfile": AWKWARD.replace("\n", "\r\n")})
    file = Dockerfile(Path("Dockerfile"))
    assert [(stage.name, stage.image) for stage in file.stages] == [("one", "ubuntu:22.04")]
    assert [step.keyword for step in file.final.steps] == ["ENV", "ENV", "RUN", "RUN", "COPY"]
    assert file.final.env == {"OLD": "style value", "X": "1", "Y": 'a "b'}
    assert list(file.buildkit_features()) == ["Dockerfile:3 uses BUILDPLATFORM", "Dockerfile:11 uses a heredoc"]


def test_the_parser_for_python_3_10_gives_the_same_instructions():
    pytest.importorskip("dockerfile")
    pytest.importorskip("e2b_dockerfile_utils")
    text = AWKWARD.removeprefix("\ufeff")
    assert dockerfiles._parse_with_go(text, "Dockerfile") == dockerfiles._parse_with_port(text, "Dockerfile")


def test_only_the_stages_that_the_target_needs_count(project):
    text = """
        ARG KIND=gpu
        FROM a AS base-gpu
        FROM b AS base-cpu
        FROM c AS wheels
        FROM d AS tools
        FROM base-${KIND} AS app
        RUN --mount=from=wheels,target=/w true
        FROM app
        COPY --from=3 /x /x
    """
    project({"Dockerfile": text})
    assert [stage.image for stage in Dockerfile(Path("Dockerfile")).used] == ["a", "c", "d", "base-gpu", "app"]
    assert [stage.image for stage in Dockerfile(Path("Dockerfile"), {"KIND": "cpu"}, "APP").used] == [
        "b",
        "c",
        "base-cpu",
    ]
    with pytest.raises(UsageError, match="no stage 'ap'; did you mean 'app'"):
        Dockerfile(Path("Dockerfile"), target="ap")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("RUN true", "no FROM line"),
        ("FROM a\nRUNN true", "2: .*RUNN"),
        ("FROM a\nRUN <<EOF\ntrue", "heredoc"),
        ("FROM a\n" + "RUN true\n" * 2000, "at most 2,000 instructions"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(project, text, words):
    project({"Dockerfile": text})
    with pytest.raises(UsageError, match=words):
        Dockerfile(Path("Dockerfile"))


GOAL = Goal(cuda="12.8", torch="2.8.0", build="cu128")
DIGEST = "@sha256:" + "0" * 64


def recipe(project, text, goal=GOAL, template=DEFAULT_TEMPLATE, **keys):
    folder = project({"Dockerfile": text})
    own = UserDockerfile("Dockerfile", str(folder / "Dockerfile"), **keys)
    return dockerfile_cells.for_cell(
        own, folder, goal, "x86_64", template, lambda w: base_images.reference(w.base_image, w, "12.8.2")
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"FROM nvidia/cuda:12.4.1-base-ubuntu22.04{DIGEST} AS a", "FROM nvidia/cuda:12.8.2-base-ubuntu22.04 AS a"),
        ("FROM nvcr.io/nvidia/cuda:12.1.1-cudnn8-devel-ubi8", "FROM nvcr.io/nvidia/cuda:12.8.2-cudnn-devel-ubi8"),
        ("FROM nvidia/cuda:12.8.0-runtime-ubuntu22.04", "FROM nvidia/cuda:12.8.0-runtime-ubuntu22.04"),
        ("FROM team.test/cuda:12.4-runtime", "FROM team.test/cuda:12.8-runtime"),
        ("FROM pytorch/pytorch:2.3.1-cuda12.1-cudnn8-devel", "FROM pytorch/pytorch:2.8.0-cuda12.8-cudnn9-devel"),
        ("ARG B=nvidia/cuda:12.4.1-base-ubuntu22.04\nFROM $B", "ARG B=nvidia/cuda:12.8.2-base-ubuntu22.04\nFROM $B"),
        (
            'ARG CUDA_VER="12.1"\nFROM nvidia/cuda:${CUDA_VER}.1-cudnn8-devel-ubuntu22.04',
            "ARG CUDA_VER=12.8\nFROM nvidia/cuda:12.8.2-cudnn-devel-ubuntu22.04",
        ),
        (
            "FROM a\nARG CUDA=121 INDEX=https://m.test/whl/cu121 PYTORCH=2.3.1+cu121 TORCHVISION_VERSION=0.18.1",
            "FROM a\nARG CUDA=128 INDEX=https://m.test/whl/cu128 PYTORCH=2.8.0+cu128 TORCHVISION_VERSION=0.23.0",
        ),
        ("FROM a\nARG USE_CUDA=true CUDA=yes TORCH_CUDA_ARCH_LIST=8.0", None),
    ],
)
def test_the_lines_to_change_give_the_cell_by_default(project, before, after):
    found = recipe(project, before)
    changed = {change.line: change.new for change in found.changes}
    lines = [changed.get(number, line) for number, line in enumerate(before.split("\n"), 1)]
    assert "\n".join(lines) == (after or before)
    assert recipe(project, after or before).bases.keys() == set(found.bases.values())


def test_every_cuda_base_is_swapped_in_a_copy_that_keeps_its_line_numbers(project):
    text = """
        FROM --platform=linux/amd64 \\
            nvidia/cuda:12.4.1-devel-ubuntu22.04 AS build
        FROM python:3.10-slim AS unused
        FROM nvidia/cuda:12.4.0-runtime-ubuntu22.04
        COPY --from=build /a /a
        COPY --from=nvidia/cuda:12.4.1-devel-ubuntu22.04 /b /b
    """
    goal = replace(GOAL, os="ubuntu24.04", flavor="base", python="3.12")
    found = recipe(project, text, goal, "mirror.test/cuda:{cuda}-{flavor}-{os}")
    assert found.text.splitlines() == [
        "FROM --platform=linux/amd64 mirror.test/cuda:12.8.2-devel-ubuntu24.04 AS build",
        "",
        "FROM python:3.10-slim AS unused",
        "FROM mirror.test/cuda:12.8.2-base-ubuntu24.04",
        "COPY --from=build /a /a",
        "COPY --from=mirror.test/cuda:12.8.2-devel-ubuntu24.04 /b /b",
    ]
    assert found.changes[1].new == "FROM nvidia/cuda:12.8.2-base-ubuntu24.04"


def test_a_dockerfiles_own_ignore_file_wins_and_secrets_and_results_stay_out(project):
    files = {".dockerignore": "a", "gpu.Dockerfile.dockerignore": "# data\r\n data/ \r\n\r\n!data/keep"}
    folder = project({**files, "ci/out/logs/.lock": "", "app/logs/today": ""})
    patterns = dockerfile_cells.ignored(
        folder / "gpu.Dockerfile", folder, [str(folder / "netrc"), "${TOKEN}", "/elsewhere"]
    )
    assert patterns == ["data/", "!data/keep", "ci/out", "netrc"]
    assert dockerfile_cells.ignored(folder / "Dockerfile", folder) == ["a", "ci/out"]
