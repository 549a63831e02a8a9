"""Writes the text of a first matrix file."""

import json
from collections.abc import Mapping, Sequence

from validator.matrix.model import Target
from validator.prediction.starter import Choice

NEXT_STEPS = (
    "# `validator plan` predicts these cells, `validator run` measures them, and `validator recommend` picks one."
)


def render(choice: Choice, suits: str, targets: Sequence[Target], settings: Mapping[str, str]) -> str:
    lines = [
        f"# Chosen for {suits}.",
        NEXT_STEPS,
        "matrix:",
        "  # The base image, nvidia/cuda:X.Y.Z-runtime-ubuntu*. It also picks torch's build: the nearest of its major.",
        f"  cuda: {json.dumps(choice.cudas)}",
        '  # A release, a prefix, latest, a build such as 2.8.0+cu126, or a range such as ">=2.8".',
        f"  torch: {json.dumps(choice.torches)}",
        "  # The cuDNN that torch loads: its own, latest, a version such as 9.24, or the image's.",
        "  cudnn: [bundled]",
        '  # python: ["3.12"]',
    ]
    if choice.excluded:
        lines.append("  exclude:")
    for (cuda, torch), reason in choice.excluded.items():
        lines += [f"    # {reason}", f'    - {{cuda: "{cuda}", torch: "{torch}"}}']
    return "\n".join([*lines, *closing_lines(targets, settings), ""])


def closing_lines(targets: Sequence[Target], settings: Mapping[str, str]) -> list[str]:
    """What follows the cells in every matrix that `init` writes."""
    lines = [
        "",
        "# quick, standard or full.",
        "suite: standard",
        "# Features whose failure fails a cell, where it would otherwise only limit it.",
        "# require: [ptx, compile]",
        "",
        "# The hosts that the shipped cell must work on. `recommend` wants a report from each.",
    ]
    rows = [{"gpu": t.gpu, "driver": t.driver} | ({"arch": t.arch} if t.arch else {}) for t in targets]
    flows = [", ".join(f"{key}: {json.dumps(value)}" for key, value in row.items()) for row in rows]
    example = ["# targets:", '#   - {gpu: "A100", driver: "535"}']
    lines += ["targets:", *(f"  - {{{flow}}}" for flow in flows)] if flows else example
    if settings:
        lines += ["", "# Where images and wheels come from."]
        lines += [f"{key}: {json.dumps(value)}" for key, value in settings.items()]
    return lines
