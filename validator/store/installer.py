"""Fills the store. It runs where the store is, under the cell's own Python (3.8+), with only the standard library.

    installer.py STORE JOB      JOB is a JSON file that asks for `environments`, an `inventory` or to `prune`

    packages/KEY/   one wheel, unpacked once by uv. It appears by a rename, so it is whole or absent.
    envs/KEY/       a virtual environment of hard links into packages/. It counts once it has its marker.

An install prints `stored KEY` for each wheel, `clash TEXT` where two wheels bring different libraries of one path, and
`complete` at the end. Any other line is an error's text.
"""

from __future__ import annotations

import contextlib
import filecmp
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Iterable, Iterator

MARKER = ".complete"
FOLDERS = ("envs", "packages", "staging", "locks")
ENTRY = re.compile(r"[0-9a-f]{20}|[\w.+-]+-\d[\w.+]*-[0-9a-f]{16}|removing-.*[0-9a-f]{16}-\d+|\.removing-\w{8}")
"""The key of an environment or of a package, or a name that one has while it is removed."""
DOWNLOADS = 8
UNPACKED_PER_PACKED = 1.6
"""CUDA wheels take about this many times their download's size once they are unpacked."""
BYTECODE = f".{sys.implementation.cache_tag}.pyc"
_STATEMENT = re.compile(
    r"^ *from +(?P<origin>[\w.]+) +import +(?P<names>\([^)]*\)|.*)|^ *import +(?P<modules>.*)"
    r"|^(?P<not_run>def |class |async |if .*(TYPE_CHECKING|__main__))|^(try|if|else|elif|except|with)\b",
    re.MULTILINE,
)
"""An import, or the start of a block at a module's top level."""


class InstallError(Exception):
    pass


def inventory(store: Path, wanted: list[str]) -> dict[str, Any]:
    """Returns what the store holds and its free space, and marks the wanted packages as used, for `prune`."""
    for key in wanted:
        with contextlib.suppress(OSError):
            os.utime(store / "packages" / key)
    nearest = next(folder for folder in (store, *store.parents) if folder.exists())
    return {
        "packages": [path.name for path in store.glob("packages/*")],
        "environments": [path.parent.name for path in store.glob(f"envs/*/{MARKER}")],
        "free_bytes": shutil.disk_usage(nearest).free,
    }


@contextlib.contextmanager
def locked(store: Path, key: str) -> Iterator[None]:
    """Locks a package or an environment against other runs. The kernel frees the lock of a killed process."""
    import fcntl  # Unix only, and the controller imports this module anywhere.

    with (store / "locks" / key).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def uv(job: dict[str, Any], *arguments: object) -> None:
    command = [job["uv"], "--no-config", "--quiet", *map(str, arguments), "--python", sys.executable]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace")
    if done.returncode:
        raise InstallError(done.stdout.strip() or f"uv ended with status {done.returncode}")


def add_package(store: Path, job: dict[str, Any], pin: dict[str, Any]) -> Path:
    """Unpacks a wheel into the store, unless it is there, and returns its folder."""
    package: Path = store / "packages" / pin["key"]
    staging = store / "staging" / pin["key"]
    with locked(store, pin["key"]):
        if not package.exists():
            shutil.rmtree(staging, ignore_errors=True)
            try:
                _unpack(job, pin, staging).rename(package)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    sys.stdout.write(f"stored {pin['key']}\n")
    sys.stdout.flush()
    return package


def _unpack(job: dict[str, Any], pin: dict[str, Any], staging: Path) -> Path:
    """Unpacks a wheel under `staging`, and returns the package's folder.

    That folder has `site`, for what goes to site-packages, and `prefix`, for scripts and data.
    """
    prefix, wanted = staging / "package" / "prefix", staging / "wanted.txt"
    prefix.mkdir(parents=True)
    url = job["uploads"].get(pin["key"], pin["url"])
    checked = f" --hash=sha256:{pin['sha256']}" if pin["sha256"] and not url.startswith("file:") else ""
    wanted.write_text(f"{pin['name']} @ {url}{checked}\n")
    shutil.copytree(job["starting_cache"], staging / "cache")
    options = ["--no-deps", "--no-index", "--link-mode", "hardlink", "--cache-dir", staging / "cache"]
    uv(job, "pip", "install", "--requirement", wanted, "--prefix", prefix, *options)
    next(prefix.glob("lib*/python*/*-packages/*.dist-info")).parent.rename(prefix.with_name("site"))
    prefix.with_name("python").write_text(sys.executable)
    return prefix.parent


def add_bytecode(sites: list[Path], modules: list[str] | None) -> None:
    """Compiles what importing these modules runs, or with None everything but tests.

    Environments are read-only, so each import would otherwise compile again. A file that fails is no loss.
    """
    found = _all_but_tests(sites) if modules is None else _imported(sites, modules)
    sources = [str(path) for path in found if not os.path.exists(importlib.util.cache_from_source(str(path)))]
    workers = min(DOWNLOADS, len(os.sched_getaffinity(0)), (len(sources) + 99) // 100)

    def compile_share(number: int) -> None:
        command = [sys.executable, "-I", "-S", "-m", "compileall", "-qq", "-i", "-"]
        subprocess.run(command, input=os.fsencode("\n".join(sources[number::workers])), capture_output=True)

    with ThreadPoolExecutor(DOWNLOADS) as pool:
        list(pool.map(compile_share, range(workers)))


def _all_but_tests(sites: list[Path]) -> Iterator[Path]:
    for site in sites:
        yield from (path for path in site.rglob("*.py") if not {"test", "tests"} & {*path.relative_to(site).parts})


def _imported(sites: list[Path], modules: list[str]) -> Iterator[Path]:
    """Yields the source files that importing these modules is likely to run. It reads their text, and runs none."""
    places: dict[str, list[Path]] = {}
    for site in sites:
        for entry in site.iterdir():
            places.setdefault(entry.name.partition(".")[0], []).append(site)
    ahead, seen = list(modules), {""}
    while ahead:
        module = ahead.pop()
        if module in seen:
            continue
        seen.add(module)
        parent = module.rpartition(".")[0]
        ahead.append(parent)
        for site in places.get(module.partition(".")[0], ()):
            stem = os.path.join(site, *module.split("."))
            for path, package in ((f"{stem}/__init__.py", module), (f"{stem}.py", parent)):
                if os.path.isfile(path):
                    yield Path(path)
                    ahead += _imports_in(Path(path).read_text("utf-8", "replace"), package)


def _imports_in(source: str, package: str) -> Iterator[str]:
    """Yields the names that a module imports as it is loaded. Those in its functions and classes are left out."""
    is_run = True
    for found in _STATEMENT.finditer(source):
        if not found[0].startswith(" "):
            is_run = not found["not_run"]
        if is_run and found["modules"]:
            yield from re.findall(r"[\w.]+", found["modules"].partition("#")[0])
        elif is_run and found["origin"]:
            with contextlib.suppress(ImportError, ValueError):
                origin = importlib.util.resolve_name(found["origin"], package)
                yield from (origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", found["names"])))


def add_environment(store: Path, job: dict[str, Any], key: str, packages: Iterable[Path]) -> None:
    """Makes an environment from its packages, each as soon as it has arrived."""
    environment, keys = store / "envs" / key, [pin["key"] for pin in job["environments"][key]]
    with locked(store, key):
        if (environment / MARKER).exists():
            return
        shutil.rmtree(environment, ignore_errors=True)
        uv(job, "venv", "--no-project", "--cache-dir", job["starting_cache"], environment)
        site = next(environment.glob("lib/python*/site-packages"))
        for package in packages:
            _add_scripts(package, environment)
            _tell_of_clash(store, job["environments"][key], package, _link(package / "site", site))
            _link(package / "prefix", environment)
        (environment / MARKER).write_text("\n".join(keys))


def _add_scripts(package: Path, environment: Path) -> None:
    """Copies a package's scripts into the environment.

    They name the Python that unpacked them, so the copies are changed to name the environment's.
    """
    unpacker = (package / "python").read_bytes()
    for script in package.glob("prefix/bin/*"):
        if not script.is_file() or script.stat().st_size >= 1 << 20:
            continue
        text = script.read_bytes()
        copy = environment / "bin" / script.name
        if text.startswith(b"#!") and not os.path.lexists(copy):
            copy.write_bytes(text.replace(unpacker, bytes(environment / "bin" / "python"), 1))
            copy.chmod(0o755)


def _tell_of_clash(store: Path, pins: list[dict[str, Any]], package: Path, taken: list[str]) -> None:
    """Prints a `clash` line for the first of the `taken` paths at which another wheel has a different library.

    Only libraries count, since wheels of one namespace each bring their own __init__.py.
    """
    libraries = [path for path in taken if ".so" in os.path.basename(path)]
    for path in libraries:
        copies = {pin["name"]: store / "packages" / pin["key"] / "site" / path for pin in pins}
        winner = next((name for name, copy in copies.items() if copy.exists()), None)
        if winner and not filecmp.cmp(copies[winner], package / "site" / path, shallow=False):
            loser = next(pin["name"] for pin in pins if pin["key"] == package.name)
            print(f"clash {winner} and {loser} both install {path}, and the environment has {winner}'s", flush=True)
            return


def _link(source: Path, target: Path) -> list[str]:
    """Links the files of `source` into `target`, and returns the paths that another wheel had taken already.

    Those stay that wheel's.
    """
    taken = []
    for folder, _, names in os.walk(source):
        there = os.path.join(target, os.path.relpath(folder, source))
        if names:
            os.makedirs(there, exist_ok=True)
        for name in names:
            if folder.endswith("__pycache__") and not name.endswith(BYTECODE):
                continue
            try:
                os.link(os.path.join(folder, name), os.path.join(there, name))
            except FileExistsError:
                taken.append(os.path.relpath(os.path.join(folder, name), source))
            except OSError:  # Some network and container file systems have no hard links.
                shutil.copy2(os.path.join(folder, name), there)
    return taken


def install(store: Path, job: dict[str, Any]) -> None:
    for folder in FOLDERS:
        (store / folder).mkdir(parents=True, exist_ok=True)
    pins = {pin["key"]: pin for pins in job["environments"].values() for pin in pins}
    missing = sum(pin["size"] or 0 for key, pin in pins.items() if not (store / "packages" / key).exists())
    needed, free = int(missing * UNPACKED_PER_PACKED) >> 20, shutil.disk_usage(store).free >> 20
    if needed > free:
        raise InstallError(
            f"No space left on device for these wheels: they need about {needed} MB, and {free} MB is free"
        )
    # The wheels that have Python in them go first, so that it is compiled while NVIDIA's libraries arrive.
    ordered = sorted(pins.values(), key=lambda pin: (pin["is_library"], -(pin["size"] or 0)))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(DOWNLOADS) as pool:
        # uv asks the interpreter about itself once for each cache, and every wheel gets a cache of its own.
        job = {**job, "starting_cache": Path(scratch, "cache")}
        uv(job, "venv", "--no-project", "--cache-dir", job["starting_cache"], Path(scratch, "unused"))
        adding = {pin["key"]: pool.submit(add_package, store, job, pin) for pin in ordered}
        try:
            for key, wanted in job["environments"].items():
                with_python = [pin["key"] for pin in wanted if not pin["is_library"]]
                add_bytecode([adding[name].result() / "site" for name in with_python], job["imports"][key])
                add_environment(store, job, key, (adding[pin["key"]].result() for pin in wanted))
        finally:
            for waiting in adding.values():
                waiting.cancel()


def entries(store: Path, folder: str) -> list[Path]:
    """Returns what the store has put into one of its FOLDERS. A user may keep other things there."""
    return [path for path in store.glob(f"{folder}/*") if ENTRY.fullmatch(path.name)]


def disk_use(path: Path, seen: set[int]) -> int:
    """Returns the size of a file or a folder. A file with several hard links counts once."""
    paths: Iterable[str] = [str(path)]
    if path.is_dir() and not path.is_symlink():
        paths = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)
    total = 0
    for status in map(os.lstat, paths):
        if status.st_ino not in seen:
            total += status.st_size
            seen.add(status.st_ino)
    return total


def prune(store: Path, before: float | None, size: float | None, dry_run: bool) -> list[tuple[str, str, int]]:
    """Removes packages, the least recently used first, and the environments that link to them."""
    packages = sorted(entries(store, "packages"), key=lambda package: package.stat().st_mtime)
    sizes = {package: disk_use(package, set()) for package in packages}
    total, doomed = sum(sizes.values()), []
    for package in packages:
        if (before is not None and package.stat().st_mtime < before) or (size is not None and total > size):
            doomed.append(package)
            total -= sizes[package]
    names = {package.name for package in doomed}
    broken = []
    for environment in entries(store, "envs"):
        marker = environment / MARKER
        if not marker.exists() or names.intersection(marker.read_text().split()):
            broken.append(environment)
    if not dry_run:
        for folder in (*broken, *doomed):  # By way of a rename, so that an interruption leaves nothing half there.
            (store / "staging").mkdir(exist_ok=True)
            folder.rename(store / "staging" / f"removing-{folder.name}-{os.getpid()}")
        for folder in entries(store, "staging"):
            shutil.rmtree(folder)
    return [("environment", e.name, 0) for e in broken] + [("package", p.name, sizes[p]) for p in doomed]


def main(folder: str, job_file: str) -> None:
    store, job = Path(folder), json.loads(Path(job_file).read_text())
    try:
        if "environments" in job:
            uploads = {key: Path(job_file).parent.joinpath(name).as_uri() for key, name in job["uploads"].items()}
            install(store, {**job, "uploads": uploads})
            print("complete")
        elif "prune" in job:
            print(json.dumps(prune(store, **job["prune"])))
        else:
            print(json.dumps(inventory(store, job["inventory"])))
    except (InstallError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
