"""Checks out a requirement that names a git repository, so that it can be built like a local project."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from validator import caches
from validator.caching import fingerprint
from validator.errors import CellProblem
from validator.sources import private_urls
from validator.sources.site_settings import Sources, basic_authorization

_SECONDS = 900


def fetch(url: str, where: str, sources: Sources) -> Path:
    """From `git+URL[@REVISION][#subdirectory=FOLDER]`. A whole commit id is fetched once, and a branch on every run."""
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
    """A login goes into a variable, where neither the list of processes nor the checkout shows it."""
    env = {**os.environ, **sources.proxy_env(), "GIT_TERMINAL_PROMPT": "0"}
    env |= {"GIT_SSL_CAINFO": str(sources.ca_bundle)} if sources.ca_bundle else {}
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
