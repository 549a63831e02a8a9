"""Prints docs/causes.md, from the table of causes."""

import re

from validator.causes import TOPICS, fill

INTRODUCTION = """\
# Finding out what is wrong

Start with the cause and its fix under the table. Each cell's whole output is in `validator-out/logs`. When that is not
enough, these commands help.

```sh
validator doctor matrix.yaml
validator explain crash.log --gpu A100 --driver 535.104.05
validator shell cuda13.0-torch2.11 --locked validator-out
validator bisect --axis cudnn --good 9.29 --bad 9.12 --cuda 13.0 --torch 2.14.1
```

`doctor` looks at the driver, the GPUs, the container engine and the disk. Given a matrix, it also asks each index and
registry that the matrix needs. It exits 3 if something would stop a run.

`explain` reads any program's log, of up to 256 MB, and names the root cause with its fix. Versions often decide between
causes, so leave in the output of `nvidia-smi` or `collect_env`, or pass `--gpu`, `--driver` and `--cuda`. A summary
that starts with `possibly:` is one that the evidence only allows. A crash or an illegal memory access gets a cause
only if the versions point to one.

`shell` opens a shell inside a cell, with its variables and its GPU, or runs the command after `--` there. It takes the
cell from the matrix or, with `--locked`, from a report.

`bisect` halves the published versions between a good and a bad one, until it has the first whose verdict is lower. If
you name a matrix file, your own checks decide too. After a repeated `error`, it exits 3 with the range that is left.

## Causes

`make docs` writes the rest of this page from the code. A cause's *blame* decides the verdict.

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
        lines += [f"### {title}", "", "| Id | Blame | Meaning |", "|---|---|---|"]
        lines += [f"| `{cause.id}` | {cause.blame} | {sentence(fill(cause.summary, {}))} |" for cause in topic.CAUSES]
        lines.append("")
    return "\n".join(lines)


def sentence(summary: str) -> str:
    first = summary[0] if SPELLED_IN_LOWER_CASE.match(summary) else summary[0].upper()
    return f"{first}{summary[1:]}."


if __name__ == "__main__":
    print(page(), end="")
