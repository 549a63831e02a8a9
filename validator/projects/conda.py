"""Reads conda's environment files. Cells are made of wheels, so each Python package is taken from the index."""

import re
from collections.abc import Iterable
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from validator.matrix.model import Package
from validator.projects import files, needs
from validator.projects.needs import Needs, Statement
from validator.util import versions
from validator.util.wording import brief

_SPEC = re.compile(
    r"(?P<channel>\S+::)?(?P<name>[\w.-]+)\s*(?P<version>[<>=!~]*\s*[^=\s]*(?:,[<>=!]+[^=\s]+)*)[=\s]*(?P<build>\S*)"
)
_ON_PYPI = {
    **dict.fromkeys(("pytorch", "pytorch-gpu"), "torch"),
    **dict.fromkeys(("opencv", "py-opencv"), "opencv-python"),
    "torchtriton": "triton",
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "python-graphviz": "graphviz",
    "python-xxhash": "xxhash",
    "brotli-python": "brotli",
    "pytables": "tables",
    "pyg": "torch-geometric",
    "faiss-gpu": "faiss-gpu-cu12",
    "pysoundfile": "soundfile",
}
_CUDA = ("pytorch-cuda", "cudatoolkit", "cuda-version", "cuda-toolkit", "cuda")
"""The first is the most trusted, since other packages may belong to a newer toolkit."""
_NOT_PYTHON = re.compile(
    r"_.*|lib(?!rosa|cst|clang).*|cuda(?!-python).*|cudnn|nccl|mkl.*|(open)?blas|intel-.*|(llvm-)?openmp|tbb|xorg-.*"
    r"|g(cc|xx|fortran)(_.*)?|(c|cxx)-compiler|compilers|binutils.*|sysroot.*|ld_impl.*|make|git(-lfs)?|curl|wget|nodejs"
    r"|ffmpeg|sox|openssl|ca-certificates|readline|ncurses|sqlite|tk|xz|zlib|zstd|bzip2|jpeg|tzdata|open-?mpi|mpich"
    r"|pip|setuptools|wheel|conda.*|python_abi|pytorch-mutex|cpuonly|numpy-base|vc|vs20.*|ucrt|pywin.*|win_.*|m2w?.*"
    r"|(sam|bcf|bed)tools|hmmer|hhsuite|kalign\d|mmseqs2|blast|aria2|awscli|colmap|cutlass|magma.*|rust|openjdk|pkg-config"
)


def read(path: Path) -> Needs:
    listed = files.entries(files.yaml_of(path)).get("dependencies")
    specs, of_pip = [], []
    for item in listed.items() if listed else ():
        if item.kind == "mapping":
            of_pip += [line for _, lines in item.pairs("pip") for line in lines.items()]
        else:
            specs.append((item.text("a dependency"), item.where))
    found = of_specs(specs)
    found.add(needs.of_lines(((line.text("a requirement"), line.where) for line in of_pip), path))
    return found


def of_specs(specs: Iterable[tuple[str, str]]) -> Needs:
    """Returns what a list of conda's specs asks for.

    Each spec, such as `pytorch::pytorch=2.5`, comes with where it stands.
    """
    found, cudas, left_out = Needs(), [], []
    for text, where in specs:
        if not (spec := _SPEC.match(text)):
            continue
        name, version, build = spec["name"].lower(), spec["version"].replace(" ", ""), spec["build"]
        exact = re.fullmatch(r"=*(\d+(\.\d+)+)(\.?\*)?", version)
        if name in ("pytorch", "pytorch-gpu") and (cuda := re.search(r"cuda(\d\d)\.?(\d)", build)):
            cudas.append((1, Statement("build", f"cu{cuda[1]}{cuda[2]}", where)))
        if name == "python":
            about, value = ("python", versions.trim(exact[1], 2)) if exact else ("pythons", _specifier(version))
            if value:
                found.statements.append(Statement(about, value, where))
        elif name in _CUDA:
            if exact:
                cudas.append((2 * _CUDA.index(name), Statement("build", versions.build_of(exact[1]), where)))
        elif _is_a_program(name, build, spec["channel"]):
            if name not in ("pip", "setuptools", "wheel", "conda"):
                left_out.append(name)
        else:
            found.packages.append(Package("requirement", _ON_PYPI.get(name, name) + _specifier(version), where))
    found.statements += [statement for _, statement in sorted(cudas, key=lambda ranked: ranked[0])[:1]]
    if left_out:
        names = brief(left_out, 8)
        found.notes.append(f"cells are made of wheels, so conda's packages that are not Python's are left out: {names}")
    return found


def _is_a_program(name: str, build: str, channel: str | None) -> bool:
    """Tells whether one of conda's packages is a program or a system library, and so has no wheel."""
    is_built_without_python = re.fullmatch(r"h[0-9a-f]{7}_\d+|\d+", build) and name not in _ON_PYPI
    is_a_tool_for_biology = channel == "bioconda::" and not re.search("py|^bio", name)
    return bool(_NOT_PYTHON.fullmatch(name) or is_built_without_python or is_a_tool_for_biology)


def _specifier(version: str) -> str:
    """Returns conda's version as a specifier for pip, or "" if it is none. To conda, `=2.5` is any 2.5.x."""
    if loose := re.fullmatch(r"=?(\d+(\.\d+)*)(\.?\*)?", version):
        return f"=={loose[1]}" + (".*" if loose[3] or len(versions.parts(loose[1])) < 3 else "")
    try:
        return version if SpecifierSet(version) else ""
    except InvalidSpecifier:
        return ""
