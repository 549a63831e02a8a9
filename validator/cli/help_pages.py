"""How `--help` is laid out."""

import re
from typing import Any

from typer.core import TyperCommand, TyperGroup

JOBS = {
    "Test an image, an environment or a matrix": ("run", "check", "audit"),
    "Choose a base image and ship it": ("init", "list", "plan", "recommend", "build"),
    "Gate a release": ("report", "diff", "schema"),
    "Find out what is wrong": ("doctor", "explain", "bisect", "shell"),
    "Get the disk back": ("clean",),
}

FLAG_TOPICS = {
    "Which cells to test": "--cuda --cudnn --torch --python --image --only --job",
    "Your own Dockerfile": "--dockerfile --target --build-arg --secret",
    "What to check": "--suite --require --ignore --sweep --seed --finding --speed --timeout",
    "Which hosts to predict for": "--driver --gpu --arch",
    "Where cells run": "--backend --gpus --attach --allow-no-gpu --every-node --jobs --pull --set",
    "Long runs": "--resume --rerun-failed --locked --shard --fail-fast --skip-predicted-failures",
    "Results and the exit code": "--out --format --save --details --gate --strict --baseline --max-drift",
    "Slurm": "--slurm --partition --gpu-type --account --srun-option",
    "Kubernetes": "--registry --context --namespace --selector --toleration --resource --runtime-class --pull-secret",
}
"""The headings in the help of a command that has more flags than `MOST_UNDER_ONE_HEADING`."""
MOST_UNDER_ONE_HEADING = 20


class GroupedByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Lists the commands by job. Each summary is whole, where Typer would cut it to one line."""
        width = max(map(len, self.commands))
        for job, names in JOBS.items():
            rows = [(name.ljust(width), self.commands[name].help or "") for name in names if name in self.commands]
            with formatter.section(job):
                formatter.write_dl([(name, " ".join(text.partition("\n\n")[0].split())) for name, text in rows])


class PlainHelp(TyperCommand):
    """A command whose help sorts a long list of flags by topic.

    It leaves out Python's types, such as `<list[path]>`, which Typer shows.
    """

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(p.metavar) for p in self.params if p.param_type_name == "argument")]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", "Options", *FLAG_TOPICS)}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                sections[self._heading(parameter)].append((_plain(parameter.param_type_name, record[0]), record[1]))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _heading(self, parameter: Any) -> str:
        if parameter.param_type_name == "argument":
            return "Arguments"
        topics = FLAG_TOPICS if len(self.params) > MOST_UNDER_ONE_HEADING else {}
        return next((title for title, flags in topics.items() if parameter.opts[0] in flags.split()), "Options")


def _plain(kind: str, name: str) -> str:
    return re.sub(r" <.*>$", "", name) if kind == "argument" else re.sub(r"<list\[(.*)\]>", r"<\1>", name)
