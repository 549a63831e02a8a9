"""Reads the binaries in a wheel without installing it."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from validator.binaries import names, reading, trees
from validator.binaries.model import Listing
from validator.sources.images import cache, streams
from validator.sources.images.model import BadImage
from validator.util import caches
from validator.util.disk import sha256_of
from validator.util.errors import HostError, UsageError, is_disk_full
from validator.util.tasks import Task
from validator.util.wording import size_text

SITE = "/site-packages"
MOST_FILES = 500_000


def read(path: Path, task: Task) -> tuple[str, Listing]:
    """Returns the wheel's digest, and its files as if it were installed in SITE.

    A wheel is unpacked only once.
    """
    try:
        with zipfile.ZipFile(path) as wheel:
            refuse_if_hostile(wheel, str(path), path.stat().st_size)
            digest = f"sha256:{sha256_of(path)}"
            listing = cache.load(digest, Listing.from_json)
            if listing is None:
                listing = listing_of(wheel, [name for name in wheel.namelist() if not name.endswith("/")], task)
                cache.save(digest, listing.to_json())
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not a readable wheel ({error}); build or download it again") from None
    except BadImage as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    except OSError as error:
        if is_disk_full(error):
            raise HostError(
                f"there is no room in {caches.folder('audits')} to read {path} ({error.strerror}); "
                "free some space there, or set VALIDATOR_HOME to a folder on another disk"
            ) from None
        raise UsageError(f"cannot read {path}: {error.strerror or error} ({error.filename or path})") from None
    return digest, listing


def refuse_if_hostile(wheel: zipfile.ZipFile, path: str, size: int) -> None:
    members = wheel.infolist()
    if len(members) > MOST_FILES:
        raise UsageError(f"{path} has {len(members):,} files, and at most {MOST_FILES:,} are read")
    for member in members:
        if re.search(r"^[/\\]|^[A-Za-z]:|(^|[/\\])\.\.([/\\]|$)", member.filename):
            raise UsageError(f"{path} is refused, because its member {member.filename!r} lies outside the wheel")
    streams.check_inflation(sum(member.file_size for member in members), size)


def listing_of(wheel: zipfile.ZipFile, wanted: Sequence[str], task: Task) -> Listing:
    """Returns the listing of those of a wheel's members that have these names."""
    binaries, texts = [], []
    members = [wheel.getinfo(name) for name in wanted]
    total, done = sum(member.compress_size for member in members), 0
    task.stage(f"reading {size_text(total)}", passing=total < 50e6)
    for member in members:
        path, name = f"{SITE}/{member.filename}", member.filename.rpartition("/")[2]
        done += member.compress_size
        if trees.is_wanted_text(path):
            with wheel.open(member) as stream:
                texts.append((path, trees.read_text(stream, path)))
        elif names.may_be_binary(name):
            with wheel.open(member) as stream:
                binaries.append(reading.read_stream(stream, path, cache.scratch()))
            task.stage(f"read {size_text(done)} of {size_text(total)}", passing=True)
    return Listing(tuple(sorted(filter(None, binaries), key=lambda binary: binary.path)), texts=tuple(texts))
