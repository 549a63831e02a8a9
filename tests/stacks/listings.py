"""Keeps what was read from each stack's files, and gives it back as `audit` would have it.

A stack is kept as its listing, in which no file is related to another yet. So the rules for owners, links and roles may
change without a new capture. A large folder, such as torch's, is a part of its own that all stacks with it share.
"""

import hashlib
import json
import lzma
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from validator.audit import subject as subjects
from validator.binaries.model import Listing
from validator.binaries.trees import ListedTree
from validator.sources.images.model import Configuration, Image, ImageContents

FOLDER = Path(__file__).parent / "captured"
PARTS = FOLDER / "parts"
_SMALLEST_PART = 40_000
_GROUP = re.compile(r"(.*?-packages/)([^/]+)|(/)([^/]+/?[^/]*)")
"""Splits off a package's folder in site-packages, or else the first two folders of a path."""
_PLACE = "\N{HOUSE}"
"""Stands for the folder that a part lies in."""


def subject(stack, listing):
    if stack.image is None:
        return subjects.of_listing(stack.name, "folder", listing, ListedTree(listing))
    configuration = Configuration("x86_64", stack.image.get("env", {}), {}, tuple(stack.image.get("command", ())), "/")
    return subjects.of_image(stack.name, ImageContents(Image(stack.name, "file", "", configuration, ()), listing))


def file_of(name):
    return FOLDER / f"{name}.json.xz"


def load(name):
    kept = json.loads(lzma.decompress(file_of(name).read_bytes()))
    pieces = [Listing.from_json(kept["rest"]), *(_part(part, place) for part, place in kept["parts"])]
    return Listing(
        binaries=tuple(sorted((binary for piece in pieces for binary in piece.binaries), key=lambda b: b.path)),
        links=tuple(sorted(link for piece in pieces for link in piece.links)),
        texts=tuple(sorted(text for piece in pieces for text in piece.texts)),
    )


@cache
def _part(name, place):
    return Listing.from_json(json.loads(lzma.decompress((PARTS / name).read_bytes()).decode().replace(_PLACE, place)))


def save(name, listing):
    groups = defaultdict(lambda: defaultdict(list))
    for field, entries in listing.to_json().items():
        for entry in entries:
            found = _GROUP.match(entry["path"] if field == "binaries" else entry[0])
            groups[found[1] or found[3], found[2] or found[4]][field].append(entry)
    PARTS.mkdir(parents=True, exist_ok=True)
    rest, parts = defaultdict(list), []
    for (place, folder), group in groups.items():
        text = json.dumps(group)
        if len(text) < _SMALLEST_PART:
            for field, entries in group.items():
                rest[field] += entries
            continue
        content = (text if place == "/" else text.replace(place, _PLACE)).encode()
        part = PARTS / f"{folder.replace('/', '-')}-{hashlib.sha256(content).hexdigest()[:8]}.json.xz"
        if not part.exists():
            part.write_bytes(lzma.compress(content))
        parts.append((part.name, place))
    file_of(name).write_bytes(lzma.compress(json.dumps({"rest": rest, "parts": parts}).encode()))


def unused_files(names):
    """Returns the files that none of these stacks needs."""
    used = {file_of(name) for name in names if file_of(name).exists()}
    used |= {PARTS / part for file in used for part, _ in json.loads(lzma.decompress(file.read_bytes()))["parts"]}
    return sorted(set(FOLDER.rglob("*.xz")) - used)
