"""Matrices from text."""

import textwrap
from pathlib import Path

from validator.matrix import document, expand, reader


def matrix(text, folder=Path("/project")):
    return reader.from_tree(document.parse(textwrap.dedent(text).lstrip("\n"), "m.yaml"), "m.yaml", folder)


def cells(text):
    return expand.expand(matrix(text))


def ids(text):
    return [cell.id for cell in cells(text)]
