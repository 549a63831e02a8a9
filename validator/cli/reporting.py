"""The commands that read reports."""

from validator.cli import options as flag

COMMANDS: flag.Commands = {}
