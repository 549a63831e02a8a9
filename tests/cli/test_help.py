import re

import pytest
import typer
from typer.testing import CliRunner

from validator.cli import app

COMMANDS = typer.main.get_command(app).commands


def test_the_overview_has_every_command_with_its_whole_summary(cli):
    text = cli("--help", env={"COLUMNS": 80}).stdout
    assert "Gate a release:" in text and max(map(len, text.splitlines())) <= 80
    for name, command in COMMANDS.items():
        assert " ".join([name, *command.help.partition("\n\n")[0].split()]) in " ".join(text.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_no_help_shows_a_python_type(name):
    text = CliRunner().invoke(app, [name, "--help"]).output
    assert "Options:" in text
    assert re.findall(r"list\[|<(?:str|list|path|float|int)\b|ReportFormat", text) == []


def test_the_shell_completes_commands_and_flags(cli):
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": len(line.split()) - 1, "_VALIDATOR_COMPLETE": "complete_bash"}
        return cli(env=words).stdout.split()

    assert completions("validator rec") == ["recommend"]
    assert sorted(completions("validator run --res")) == ["--resource", "--resume"]


def test_a_long_list_of_flags_is_sorted_by_topic():
    text = CliRunner().invoke(app, ["run", "--help"]).output
    sections = {
        title: re.findall(r"^  (--[\w-]+)", rows, re.M)
        for title, rows in re.findall(r"^(\S.*):\n((?:  .*\n)+)", text, re.M)
    }
    assert list(sections)[:2] == ["Arguments", "Everyday flags"]
    assert {"--cuda", "--torch", "--image", "--details"} <= set(sections["Everyday flags"])
    assert sections["Slurm"] == ["--slurm", "--partition", "--gpu-type", "--account", "--srun-option"]
    assert sections["Options"] == [], "each flag of run needs a topic"
    assert sum(map(len, sections.values())) == len(COMMANDS["run"].params) - 1  # All but the matrix file
