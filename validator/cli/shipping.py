"""The commands that work with one cell."""

from validator.cli import options as flag

COMMANDS: flag.Commands = {}
