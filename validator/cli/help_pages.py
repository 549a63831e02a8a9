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


class GroupedByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Each summary is whole, where Typer would cut it to one line."""
        width = max(map(len, self.commands))
        for job, names in JOBS.items():
            rows = [(name.ljust(width), self.commands[name].help or "") for name in names if name in self.commands]
            with formatter.section(job):
                formatter.write_dl([(name, " ".join(text.partition("\n\n")[0].split())) for name, text in rows])


class WithoutPythonTypes(TyperCommand):
    """Typer shows an argument's type, such as `<list[path]>`, which means nothing at a shell."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(p.metavar) for p in self.params if p.param_type_name == "argument")]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for kind, title in (("argument", "Arguments"), ("option", "Options")):
            records = [p.get_help_record(ctx) for p in self.get_params(ctx) if p.param_type_name == kind]
            if rows := [(_plain(kind, name), text) for name, text in filter(None, records)]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _plain(kind: str, name: str) -> str:
    return re.sub(r" <.*>$", "", name) if kind == "argument" else re.sub(r"<list\[(.*)\]>", r"<\1>", name)
