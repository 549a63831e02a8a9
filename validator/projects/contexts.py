"""Which of a project's files a build is given."""

from collections.abc import Sequence
from pathlib import Path

from validator.projects import files
from validator.resolving import own_files


def ignored(dockerfile: Path, context: Path, secrets: Sequence[str] = ()) -> list[str]:
    """The patterns of the project's .dockerignore, and more for the secrets' files and for validator's own output.

    That output changes while cells are built, so `COPY . .` would never come from the cache.
    """
    options = (dockerfile.with_name(f"{dockerfile.name}.dockerignore"), context / ".dockerignore")
    text = next((files.text_of(path) for path in options if path.is_file()), "")
    patterns = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    folders = (logs.parent for depth in ("*", "*/*") for logs in context.glob(f"{depth}/logs"))
    ours = [folder for folder in folders if own_files.is_output(folder)]
    inside = [path for path in (*ours, *map(Path, secrets)) if path.is_relative_to(context)]
    return patterns + [path.relative_to(context).as_posix() for path in inside]
