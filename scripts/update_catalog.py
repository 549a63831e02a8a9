"""Brings the tables in validator/catalog/data up to date from the indexes and the registry.

No wheel or layer is downloaded: single files are read out of wheels with range requests. A table whose source does
not answer is left as it is, and the exit status is then 1.
"""

import argparse
import io
import json
import re
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from validator import catalog
from validator.catalog import toolkits, wheels
from validator.cli import inputs
from validator.matrix.image_names import Reference
from validator.matrix.model import Matrix
from validator.resolving.locks import Locker, Platform
from validator.sources.indexes import Indexes, Wheel
from validator.sources.registries import Registries
from validator.sources.site_settings import Sources, prepare
from validator.util import versions
from validator.util.disk import write_atomically
from validator.util.errors import CellProblem, ValidatorError
from validator.util.redact import redact

ARCHS = ("aarch64", "x86_64")
Table = dict[str, Any]


class RemoteFile(io.RawIOBase):
    def __init__(self, sources: Sources, url: str) -> None:
        self._sources, self._url, self._position = sources, url, 0
        self._size = int(self._range(0, 1).headers["Content-Range"].rpartition("/")[2])

    def _range(self, start: int, length: int) -> requests.Response:
        response = self._sources.get(self._url, {"Range": f"bytes={start}-{start + length - 1}"})
        if response.status_code != 206:
            raise CellProblem("index-unreachable", f"{self._url} answered a range request with {response.status_code}")
        return response

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        data = self._range(self._position, length).content if length > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@dataclass
class Updater:
    sources: Sources
    reread: str | None
    """A prefix of the torch releases whose wheels are read although they are known."""

    def __post_init__(self) -> None:
        self._indexes, self._locker = Indexes(self.sources), Locker(self.sources)
        self._registries = Registries(self.sources)

    def cudnn(self, table: Table) -> None:
        for major in range(11, versions.parts(toolkits.known()[-1])[0] + 2):
            package = wheels.cudnn_package(str(major))
            for arch in reversed(ARCHS):
                if found := _by_version(self._indexes.main(package), arch):
                    table[f"{package} {arch}"] = list(found)

    def torch_pypi(self, table: Table) -> None:
        for arch in ARCHS:
            for release, offered in _by_version(self._indexes.main("torch"), arch).items():
                if versions.parts(release) >= (2,) and (
                    row := self._torch(offered, arch, table.get(release, {}).get(arch))
                ):
                    table.setdefault(release, {})[arch] = {**row, "pythons": _pythons(offered)}

    def torch_builds(self, table: Table) -> None:
        """The newest patch stands for its minor."""
        for build in (versions.build_of(cuda) for cuda in toolkits.known() if versions.parts(cuda) >= (11, 7)):
            index = self._indexes.torch_index(build)
            listed = (
                [w for w in self._indexes.page(index, "torch") if w.version.local in (build, None)] if index else []
            )
            for arch in ARCHS:
                releases = {versions.trim(v, 2): found for v, found in _by_version(listed, arch).items()}
                for minor, offered in releases.items():
                    on_pypi, key = wheels.pypi_torch(offered[0].version.public, arch), f"{minor} {build} {arch}"
                    if versions.parts(minor) < (2,) or (on_pypi and on_pypi.build == build):
                        continue
                    known = table.get(key) if "cudnn_compiled" in table.get(key, {}) else None
                    if row := self._torch(offered, arch, known, index):
                        row["cudnn"] = row["cudnn"] or table.get(key, {}).get("cudnn") or row["cudnn_compiled"]
                        table[key] = {name: value for name, value in row.items() if name not in ("build", "pythons")}

    def _torch(self, offered: list[Wheel], arch: str, known: Table | None, index: str | None = None) -> Table | None:
        """None for a CPU build."""
        pythons = _pythons(offered)
        python, version = pythons[len(pythons) // 2], offered[0].version
        row = known
        if not known or (self.reread and versions.matches(self.reread, version.public)):
            row = self._read(next(wheel for wheel in offered if python in wheel.pythons))
        if row and "download_bytes" not in row:
            pins = self._locker.lock([f"torch==={version}", "numpy"], Platform(python, arch, "2.39"), (), index)
            sizes = [pin.size or 0 for pin in pins]
            row["download_bytes"] = round(sum(sizes), -6) if all(sizes) else None
        return row

    def _read(self, wheel: Wheel) -> Table | None:
        print(f"reading torch {wheel.version}, {min(map(str, wheel.tags))}", file=sys.stderr)
        with zipfile.ZipFile(io.BufferedReader(RemoteFile(self.sources, wheel.url), 1 << 18)) as archive:

            def find(member: str, pattern: bytes) -> str | None:
                names = [name for name in archive.namelist() if name.endswith(member)]
                found = re.findall(pattern, archive.read(min(names, key=len))) if names else []
                return max(found, key=len).decode() if found else None

            if not (cuda := find("torch/version.py", rb"\ncuda\b.*= *['\"](\d+\.\d+)")):
                return None
            archs = find("torch/lib/libtorch_python.so", rb"sm_\d+[af]?(?: (?:sm|compute)_\d+[af]?)*(?=\0)")
            if not archs:
                raise CellProblem("unknown", f"no list of architectures was found in {wheel.url}")
            return {
                "build": versions.build_of(cuda),
                "pythons": [],
                "cudnn": find(".dist-info/METADATA", rb"Requires-Dist: nvidia[-_]cudnn[-_]cu\d+ *\(?== *([\d.]+)"),
                "cudnn_compiled": find("caffe2/core/macros.h", rb'"CUDNN_VERSION", *"([\d.]+)"'),
                "archs": archs.split(),
            }

    def images(self, table: Table) -> None:
        """Deleted tags keep their rows, since mirrors keep their images."""
        for (cuda, with_cudnn), tags in self._tags().items():
            row = table.setdefault(cuda, {"os": []})
            if not with_cudnn:
                row["os"] = sorted({*row["os"], *(tag.rpartition("-")[2] for tag in tags)})
            elif "cudnn" not in row and (cudnn := self._env(tags[-1]).get("NV_CUDNN_VERSION")):
                row["cudnn"] = versions.trim(cudnn, 3)

    def image_gates(self, table: Table) -> None:
        newest = {versions.trim(cuda, 2): tags[-1] for (cuda, _), tags in self._tags().items()}
        for minor, tag in newest.items():
            if expression := self._env(tag).get("NVIDIA_REQUIRE_CUDA"):
                excused = re.findall(r"brand=(\w+),driver>=(\d+)", expression)
                branches, brands = {int(branch) for _, branch in excused}, {brand for brand, _ in excused}
                table[minor] = {"branches": sorted(branches), "brands": sorted(brands)}

    def driver_symbols(self, table: Table) -> None:
        """Lists the driver's functions by the CUDA that brought them, from the newest runtime wheel's headers.

        The header has a type for each version of a function, and the second version is exported as NAME_v2.
        """
        offered = _by_version(self._indexes.main("nvidia-cuda-runtime"), "x86_64")
        if not offered:
            return
        with zipfile.ZipFile(io.BufferedReader(RemoteFile(self.sources, [*offered.values()][-1][0].url))) as archive:
            header = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("/cudaTypedefs.h"))
        introduced: dict[str, set[int]] = {}
        for name, number in re.findall(r"\*PFN_(cu\w+?)_v(\d{4,5})\)", header.decode()):
            introduced.setdefault(name, set()).add(int(number))
        for name, numbers in introduced.items():
            for place, number in enumerate(sorted(numbers), 1):
                if number > 11000:
                    cuda, symbol = f"{number // 1000}.{number % 1000 // 10}", f"{name}_v{place}" if place > 1 else name
                    table[cuda] = sorted({*table.get(cuda, ()), symbol})

    def _tags(self) -> dict[tuple[str, bool], list[str]]:
        """The Ubuntu runtime images, oldest first, by CUDA version and by whether they have cuDNN."""
        repository = Reference.parse(self.sources.base_image).repository
        found: dict[tuple[str, bool], list[str]] = {}
        for tag in sorted(self._registries.tags(repository), key=lambda tag: (versions.parts(tag), tag)):
            match = re.fullmatch(r"(\d\d\.\d+\.\d+)(-cudnn\d*)?-runtime-ubuntu\d\d\.04", tag)
            if match and versions.parts(tag) >= (11,) and not tag.endswith("16.04"):
                found.setdefault((match[1], bool(match[2])), []).append(f"{repository}:{tag}")
        return found

    def _env(self, reference: str) -> dict[str, str]:
        image = self._registries.image(reference, "x86_64")
        return image.env if image else {}


def _by_version(offered: list[Wheel], arch: str) -> dict[str, list[Wheel]]:
    found: dict[str, list[Wheel]] = {}
    for wheel in sorted(offered, key=lambda wheel: wheel.version):
        if wheel.runs_on(arch) and wheel.version.major and not (wheel.yanked or wheel.version.is_prerelease):
            found.setdefault(wheel.version.public, []).append(wheel)
    return found


def _pythons(offered: list[Wheel]) -> list[str]:
    return sorted({python for wheel in offered for python in wheel.pythons}, key=versions.parts)


def _text(table: Table) -> str:
    """One row a line, so that a diff shows what changed."""
    keys = sorted(table, key=versions.parts)
    return "{\n" + ",\n".join(f" {json.dumps(key)}: {json.dumps(table[key])}" for key in keys) + "\n}\n"


TABLES: dict[str, Callable[[Updater, Table], None]] = {
    "cudnn": Updater.cudnn,
    "torch_pypi": Updater.torch_pypi,
    "torch_builds": Updater.torch_builds,
    "driver_symbols": Updater.driver_symbols,
    "images": Updater.images,
    "image_gates": Updater.image_gates,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=TABLES, help="update this table alone")
    parser.add_argument("--reread", metavar="TORCH", help="read these releases' wheels again: 2.14, or 2 for all")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="a site setting, such as index_url")
    parser.add_argument(
        "--data", type=Path, default=Path(catalog.__file__).with_name("data"), help="the tables' folder"
    )
    given = parser.parse_args()
    try:
        updater = Updater(prepare(inputs.with_settings(Matrix("the command line"), given.set).site), given.reread)
    except ValidatorError as error:
        parser.error(redact(str(error)))
    status = 0
    for name in given.only or TABLES:
        path = given.data / f"{name}.json"
        before = path.read_text("utf-8") if path.exists() else "{}"
        table = json.loads(before)
        try:
            TABLES[name](updater, table)
        except (CellProblem, requests.RequestException, zipfile.BadZipFile) as problem:
            print(f"{name}: left as it is: {redact(str(problem))}", file=sys.stderr)
            status = 1
            continue
        write_atomically(path, _text(table))
        print(f"{name}: {'up to date' if _text(table) == before else 'updated'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
