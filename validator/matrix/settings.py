"""Checks the site settings."""

import re
from dataclasses import fields
from pathlib import Path

from validator.matrix import image_names, spellings
from validator.matrix.model import Site

KEYS = tuple(field.name for field in fields(Site))
URL_KEYS = ("index_url", "torch_index_url", "apt_mirror", "python_mirror")
PATH_KEYS = ("wheelhouse", "ca_bundle")
PLACEHOLDERS = ("cuda", "cuda_short", "flavor", "os")


def value(key: str, text: str, folder: Path) -> str:
    """Checks a setting's value, and returns it as it is to be stored. Relative paths start at `folder`."""
    if "${" in text and key not in PATH_KEYS:
        return text
    if key in PATH_KEYS:
        return text if text.startswith(("${", "~")) else str(folder.absolute() / text)
    if key in URL_KEYS and not re.fullmatch(r"(https?|file)://\S+", text):
        raise spellings.BadValue(f"{key} must be a URL that starts with https://, http:// or file://")
    if key == "base_image":
        for name in re.findall(r"\{(.*?)\}", text):
            if name not in PLACEHOLDERS:
                known = ", ".join(f"{{{placeholder}}}" for placeholder in PLACEHOLDERS)
                raise spellings.BadValue(f"base_image has an unknown placeholder {{{name}}}; use {known}")
        spellings.image(re.sub(r"\{.*?\}", "x", text))
        return image_names.located(text.removeprefix("docker://"), folder)
    return text
