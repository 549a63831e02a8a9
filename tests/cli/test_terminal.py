"""What the commands print on a real terminal, and in a pipe."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress

import pytest

from tests.support.sites import COMMAND, child_env
from validator.cli import output

PLAN = "plan --offline --cuda 13.0 --torch 2.14 --cudnn 9.20,9.24 --driver 580 --gpu H100"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("COLUMNS", "NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)


def on_terminal(command, columns, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    env, shown = child_env({"TERM": "xterm", **variables}), b""
    with subprocess.Popen([*COMMAND, *command.split()], stdout=theirs, stderr=theirs, env=env), suppress(OSError):
        os.close(theirs)
        while part := os.read(ours, 1 << 16):
            shown += part
    os.close(ours)
    return shown.decode()


def test_a_terminal_gets_its_own_width_and_colour():
    shown = on_terminal(PLAN, 80)
    assert "\x1b[1;31mfail\x1b[0m" in shown
    assert max(map(len, re.sub(r"\x1b\[[\d;]*m", "", shown).splitlines())) <= 80


def test_no_colour_reaches_a_pipe_a_document_or_someone_who_declines_it(cli):
    assert "fail" in (declined := on_terminal(PLAN, 120, NO_COLOR="1")) and "\x1b" not in declined
    assert "\x1b" not in cli(*PLAN.split()).stdout
    assert json.loads(cli(*PLAN.split(), "--format", "json", env={"FORCE_COLOR": "1"}).stdout)["cells"]


def test_a_verdicts_word_in_a_sentence_is_not_coloured(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = "    fix:   pass --gpus, or the error will fail it\nnote: unverified means that no GPU took part"
    assert output.painted(text, None) == text


def test_commas_part_drivers_and_gpus(cli):
    flags = ("plan", "--offline", "--cuda", "12.8", "--torch", "2.8", "--format", "json")
    hosts = json.loads(cli(*flags, "--driver", "535,550", "--gpu", "T4, A100").stdout)["hosts"]
    assert [host["id"] for host in hosts] == ["T4 on 535", "A100 on 550"]
    assert "write 8.6" in cli(*flags, "--driver", "535", "--gpu", "8,6").stderr
