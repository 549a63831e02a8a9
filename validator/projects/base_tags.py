"""What a base image's name says about the stack inside it."""

import re
from dataclasses import dataclass
from typing import Literal

from validator.util import versions

_CUDA_TAG = re.compile(
    r"(?P<cuda>\d+\.\d+(\.\d+)?)-(?P<cudnn>cudnn\d*-)?(?P<flavor>base|runtime|devel)(-(?P<os>[a-z][\w.]*))?"
)
_PYTORCH_TAG = re.compile(r"(?P<torch>\d\.\d+(\.\d+)?)-cuda(?P<cuda>\d+\.\d+)-cudnn\d+-(?P<flavor>runtime|devel)")


@dataclass(frozen=True)
class BaseTag:
    image: str
    repository: str
    tag: str
    family: Literal["cuda", "pytorch", "python", "ubuntu", "other"] = "other"
    """Whose way of spelling tags it follows. A mirror of nvidia/cuda may have any name."""
    cuda: str | None = None
    torch: str | None = None
    python: str | None = None
    os: str | None = None
    flavor: str | None = None
    has_cudnn: bool = False

    @property
    def brings_torch(self) -> bool:
        return self.family == "pytorch" or bool(re.search("torch|vllm|sglang", self.repository))


def read(image: str) -> BaseTag:
    name = image.partition("@")[0]
    repository, tag = name.rsplit(":", 1) if ":" in name.rpartition("/")[2] else (name, "")
    last, names = repository.rpartition("/")[2], (image, repository, tag)
    if found := _CUDA_TAG.fullmatch(tag):
        return BaseTag(*names, "cuda", found["cuda"], None, None, found["os"], found["flavor"], bool(found["cudnn"]))
    if found := _PYTORCH_TAG.fullmatch(tag):
        return BaseTag(*names, "pytorch", found["cuda"], found["torch"], flavor=found["flavor"])
    if last == "python" and (found := re.match(r"3\.\d+", tag)):
        return BaseTag(*names, "python", python=found[0])
    if last == "ubuntu" and re.fullmatch(r"\d\d\.\d\d", tag):
        return BaseTag(*names, "ubuntu", os=f"ubuntu{tag}")
    hints = versions_in(tag)
    if "torch" in last and (found := re.match(r"[12]\.\d+\.\d+(?=-)", tag)):
        hints.setdefault("torch", found[0])
    return BaseTag(*names, "other", hints.get("cuda"), hints.get("torch"), hints.get("python"), hints.get("os"))


def versions_in(text: str) -> dict[str, str]:
    """Returns the versions that a tag, a wheel's name or an address spells out, as in `cu128.torch2.9.0-cp312`."""
    patterns = {
        "cuda": r"(?<![a-z])cu(?:da)?[-_]?(1\d)\.?(\d)(?!\d)",
        "torch": r"(?:torch[-_]?|(?<![a-z])pt)([12])\.(\d+(?:\.\d+)?)",
        "python": r"(?<![a-z])(?:cp|py(?:thon)?)(3)\.?(\d\d?)(?!\d|-abi3)",
        "os": r"(ubuntu\d\d)\.(\d\d)",
    }
    found = {axis: re.search(pattern, text.lower()) for axis, pattern in patterns.items()}
    return {axis: f"{match[1]}.{match[2]}" for axis, match in found.items() if match}


def pytorch_tag(torch: str, cuda: str, flavor: str) -> str:
    cudnn = 9 if versions.parts(torch) >= (2, 4) else 8
    return f"{torch}-cuda{versions.trim(cuda, 2)}-cudnn{cudnn}-{flavor}"
