"""Fetches the source that a requirement names by its URL: an archive, or a git repository."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import requests

from validator.matrix.model import Package
from validator.resolving import hashes
from validator.sources import private_urls
from validator.sources.remote_files import http_problem, network_problem
from validator.sources.site_settings import Sources, basic_authorization
from validator.util import caches
from validator.util.caching import fingerprint
from validator.util.disk import write_atomically
from validator.util.errors import CellProblem, UsageError

_SECONDS = 900


def check_out(url: str, where: str, sources: Sources) -> Path:
    """Checks out `git+URL[@REVISION][#subdirectory=FOLDER]` into the cache, and returns the project's folder.

    A whole commit id is fetched once, and a branch on every run.
    """
    parts = urlsplit(url.removeprefix("git+"))
    path, _, revision = parts.path.partition("@")
    repository = f"{parts.scheme}://{parts.netloc}{path}"
    name = re.sub(r"[^\w.-]", "_", path.rstrip("/").rpartition("/")[2].removesuffix(".git")).strip(".") or "source"
    checkouts = caches.folder("sources")
    folder = checkouts / fingerprint(repository, revision) / name
    if not (re.fullmatch(r"[0-9a-f]{40}", revision) and folder.is_dir()):
        checkouts.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=checkouts, prefix=".cloning-") as scratch:
            draft = Path(scratch, name)

            def git(*words: str) -> str:
                return _git(words, f"{where}: {repository}", _environment(sources, parts.scheme, parts.netloc))

            git(
                "clone",
                "--quiet",
                "--filter=blob:none",
                "--no-checkout",
                "--",
                private_urls.revealed(repository),
                str(draft),
            )
            git("-C", str(draft), "checkout", "--quiet", revision.lstrip("-") or "HEAD", "--")
            git("-C", str(draft), "submodule", "--quiet", "update", "--init", "--recursive")
            git("-C", str(draft), "remote", "set-url", "origin", repository)
            folder = checkouts / fingerprint(repository, git("-C", str(draft), "rev-parse", "HEAD")) / name
            folder.parent.mkdir(exist_ok=True)
            if not folder.exists():
                draft.rename(folder)
    inside = (folder / parse_qs(parts.fragment).get("subdirectory", ["."])[0]).resolve()
    if not (inside.is_dir() and inside.is_relative_to(folder)):
        raise CellProblem("wheel-not-found", f"{where}: {repository} has no such subdirectory", "correct the address")
    return inside


def _environment(sources: Sources, scheme: str, netloc: str) -> dict[str, str]:
    """Returns the environment in which git runs.

    A login goes into a variable, where neither the list of processes nor the checkout shows it.
    """
    env = {**os.environ, **sources.proxy_env(), "GIT_TERMINAL_PROMPT": "0"}
    if sources.ca_bundle:
        env["GIT_SSL_CAINFO"] = str(sources.ca_bundle)
    if login := sources.logins.get(netloc.partition(":")[0]):
        number = int(env.get("GIT_CONFIG_COUNT", 0))
        env[f"GIT_CONFIG_KEY_{number}"] = f"http.{scheme}://{netloc}/.extraHeader"
        env[f"GIT_CONFIG_VALUE_{number}"] = f"Authorization: {basic_authorization(*login)}"
        env["GIT_CONFIG_COUNT"] = str(number + 1)
    return env


def _git(words: tuple[str, ...], what: str, env: dict[str, str]) -> str:
    fix = "check the address and your access to it, or check the project out and give its path"
    if not shutil.which("git"):
        raise CellProblem("install-failed", f"{what} needs git, which is not installed", "install git")
    try:
        done = subprocess.run(
            ["git", *words], env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise CellProblem("index-unreachable", f"{what} took over {_SECONDS} s to check out", fix) from None
    if done.returncode:
        raise CellProblem("index-unreachable", f"{what} cannot be checked out: {done.stderr[-300:]}", fix)
    return done.stdout.strip()


def fetch(url: str, package: Package, sources: Sources) -> Path | None:
    """Fetches the source that a requirement's URL names. Returns None if it names a wheel."""
    if url.startswith("git+"):
        return check_out(url, package.where, sources)
    if not (found := re.match(r"https?://[^#?]*\.(whl|tar\.gz|zip)([#?]|$)", url)):
        raise UsageError(f"{package.where}: a URL must name a wheel, a .tar.gz, a .zip or, after git+, a repository")
    if found[1] == "whl":
        return None
    archive = _download(url, sources)
    for pinned in (package.hashes, hashes.in_url(url)):
        hashes.check_file(archive, pinned, package.where)
    if found[1] != "zip":
        return archive
    folder = archive.with_name("unpacked")
    try:
        shutil.unpack_archive(archive, folder, "zip")
    except shutil.ReadError:
        raise CellProblem("download-corrupt", f"{url} is not a zip archive") from None
    first, *others = sorted(folder.iterdir()) or [folder]
    return folder if others or first.is_file() else first


def _download(url: str, sources: Sources) -> Path:
    name = re.sub(r"[^\w.+-]", "_", re.split("[#?]", url)[0].rpartition("/")[2])
    try:
        response = sources.get(url)
    except requests.RequestException as error:
        raise network_problem("index", url, error) from None
    if not response.ok:
        raise http_problem("index", url, response.status_code)
    path = caches.folder("sources") / hashlib.sha256(response.content).hexdigest() / name
    write_atomically(path, response.content)
    return path
