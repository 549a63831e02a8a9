"""Prints docs/causes.md, from the table of causes."""

import re

from validator.causes import TOPICS, fill

INTRODUCTION = """\
# Causes

This page lists every cause that a report or [`validator explain`](troubleshooting.md) can name. `make docs`
writes it from the code. In a report, each cause comes with a summary and a fix, worded for your host.
Its *blame* decides the verdict.

| Blame | Meaning | Verdict |
|---|---|---|
| combination | These versions do not work together on this driver and GPU. | `fail` |
| image | Something in the environment is missing or clashes. | `fail` |
| unknown | It failed, and the evidence does not say why. | `fail` |
| host | The machine is at fault, so nothing is known about the combination. | `error` |
| infrastructure | The engine, the network or validator itself is at fault, so nothing is known either. | `error` |
| nobody | Nothing is wrong. | unchanged |

A wheel or tag that is known not to exist makes the cell a `skip`, and a failure of an optional feature
makes it `limited`.
"""
SPELLED_IN_LOWER_CASE = re.compile(r"[a-z]+[A-Z\d]|cuda-python|lib|torch|validator")


def page() -> str:
    lines = [INTRODUCTION]
    for topic in TOPICS:
        title = str(topic.__doc__).partition(".\n")[0]
        lines += [f"## {title}", "", "| Id | Blame | Meaning |", "|---|---|---|"]
        lines += [f"| `{cause.id}` | {cause.blame} | {sentence(fill(cause.summary, {}))} |" for cause in topic.CAUSES]
        lines.append("")
    return "\n".join(lines)


def sentence(summary: str) -> str:
    first = summary[0] if SPELLED_IN_LOWER_CASE.match(summary) else summary[0].upper()
    return f"{first}{summary[1:]}."


if __name__ == "__main__":
    print(page(), end="")
