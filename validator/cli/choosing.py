"""The commands that help to choose a cell."""

from validator.cli import options as flag

COMMANDS: flag.Commands = {}
