"""GPUs by their common names, by their generations, and by the numbers that compilers know them by."""

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from validator.probe.compatibility import JETSON
from validator.util import versions


@cache
def sm(capability: str) -> int:
    """Returns the number that compilers know a compute capability by, such as 86 for 8.6."""
    major, minor = versions.parts(capability)[:2]
    return major * 10 + minor


def is_jetson(capability: str) -> bool:
    return sm(capability) in JETSON


CONSUMER_BRANDS = ("geforce", "geforcertx", "titan", "titanrtx")
WORKSTATION_BRANDS = ("quadro", "quadrortx", "nvidiartx")
DATA_CENTER_BRANDS = ("tesla", "nvidia", "grid", "vcs")


@dataclass(frozen=True)
class Model:
    """A model of GPU, as far as its name or its compute capability tells."""

    capability: str
    brand: str | None = None
    """As NVIDIA_REQUIRE_CUDA spells it."""
    arch: str = "x86_64"
    """The CPU that it is usually found beside."""
    name: str | None = None
    """The words that told the model, without spaces. None for a bare capability."""


# Patterns over the name's words, by brand and CPU. The first match wins, so `rtx a4000` stands before `a40`.
_MODELS: dict[tuple[str | None, str], dict[str, str]] = {
    (None, "aarch64"): {
        "thor|jetson t [45]000": "11.0",
        "gb 10|gx 10|spark": "12.1",
        "orin": "8.7",
        "xavier": "7.2",
        "tx 2|tegra x 2": "6.2",
        "jetson nano|tx 1|tegra x 1": "5.3",
    },
    ("nvidia", "aarch64"): {
        "vr 200|rubin": "10.7",
        "gb 300": "10.3",
        "gb 200": "10.0",
        "gh 200": "9.0",
        "t 4 g": "7.5",
    },
    ("nvidiartx", "x86_64"): {
        r"(rtx )?pro \d{3,4}|rtx \d{4} (pro|blackwell)|rtx 6000 d": "12.0",
        r"\d{3,4} (sff |e )?ada|rtx (500|1000|2000|3500|4500|5880)": "8.9",
        r"rtx a (?!800)\d{3,4}|a ([1-6]000|[45]500)": "8.6",
    },
    ("quadro", "x86_64"): {
        r"quadro rtx \d{4}|rtx [3-68]000|t (400|500|550|600|1000|1200|2000)": "7.5",
        "gv 100": "7.0",
        "gp 100": "6.0",
        r"quadro p \d{3,4}|p (400|600|620|[1-6][02]00)": "6.1",
        r"m (500|520|600|620|1000|1200|2000 m)|k (620|1200|2200)": "5.0",
        r"m ([2-6]000|2200|5500)": "5.2",
        r"k (5200|6000)": "3.5",
        r"k (420|600|[245]000|4200|[1-5]100)": "3.0",
    },
    ("titan", "x86_64"): {
        "titan rtx": "7.5",
        "titan v": "7.0",
        "titan (xp|x pascal)": "6.1",
        "titan x": "5.2",
        "titan (black|z)|gtx titan": "3.5",
    },
    ("geforce", "x86_64"): {
        r"(rtx )?50[5-9]0": "12.0",
        r"(rtx )?40[5-9]0": "8.9",
        r"(rtx )?(30[5-9]0|2050)|mx 570|cmp [79]0 hx": "8.6",
        r"(rtx )?20[6-8]0|(gtx )?16[356]0|mx [45]50|cmp [345]0 hx": "7.5",
        r"(gtx? )?10[13-8]0|mx (150|[23][35]0)|p 10[246]": "6.1",
        r"gtx (745|750|8[56]0 m|9[56]0 m)|[89][34]0 mx?|920 mx|mx 1[13]0": "5.0",
        r"gtx 9([5-8]0|65)": "5.2",
        r"gtx 780|gt 7[123]0|920 m": "3.5",
        r"gtx (6[5-9]0|7[67]0)|gt 740": "3.0",
    },
    ("nvidia", "x86_64"): {
        "b 300": "10.3",
        "b [12]00": "10.0",
        "h (100|200|800|20)": "9.0",
        "l (40 s|40|20|4|2)": "8.9",
        "a (100|800|30)|pg 506|cmp 170 hx": "8.0",
        "a (10 g|10|16|40|2)": "8.6",
    },
    ("tesla", "x86_64"): {
        "t (4|10)": "7.5",
        "v 100": "7.0",
        "p 100": "6.0",
        "p (40|4|6)": "6.1",
        "m (60|40|4|6)": "5.2",
        "m 10": "5.0",
        "k 80": "3.7",
        "k [24]0": "3.5",
    },
}
# Capabilities that tell the kind of GPU by themselves.
_KINDS: dict[str, tuple[str | None, str]] = {
    **dict.fromkeys(("3.7", "6.0", "7.0"), ("tesla", "x86_64")),
    **dict.fromkeys(("8.0", "9.0", "10.0", "10.3", "10.7"), ("nvidia", "x86_64")),
    **dict.fromkeys(("5.3", "6.2", "7.2", "8.7", "10.1", "11.0", "12.1"), (None, "aarch64")),
}
_OTHER_MAKERS = re.compile(r"\b(amd|radeon|instinct|intel|arc|apple)\b")
_RUN_TOGETHER = re.compile(r"(nvidia|geforce|tesla|quadro|titan|jetson|[rg]tx|(?<=\d)x(?=[a-z]))")


@cache
def identify(text: str) -> Model | None:
    """Returns the model for a capability (`8.6`, `86`, `sm_86`), or for a name as people or nvidia-smi write it."""
    text = text.strip().lower()
    if found := re.fullmatch(r"(?:sm|cc|compute)?[ _-]?([3-9]|1\d)\.?(\d)[af]?", text, re.ASCII):
        capability = f"{found[1]}.{found[2]}"
        return Model(capability, *_KINDS.get(capability, (None, "x86_64")))
    if _OTHER_MAKERS.search(text):
        return None
    words = " ".join(re.findall(r"[a-z]+|[0-9]+", _RUN_TOGETHER.sub(r" \1 ", text)))
    for (brand, arch), patterns in _MODELS.items():
        for pattern, capability in patterns.items():
            if found := re.search(rf"\b({pattern})\b", words):
                return Model(capability, brand, arch, re.sub(r"quadro|[rg]tx| ", "", found[1]))
    return None


class Generation(NamedTuple):
    name: str
    capability: str
    examples: str


_X86_64 = (
    Generation("Maxwell", "5.2", "M60, GTX 980"),
    Generation("Pascal", "6.0", "P100"),
    Generation("Pascal", "6.1", "P4, GTX 1080"),
    Generation("Volta", "7.0", "V100"),
    Generation("Turing", "7.5", "T4, RTX 2080"),
    Generation("Ampere", "8.0", "A100"),
    Generation("Ampere", "8.6", "A10, RTX 3090"),
    Generation("Ada", "8.9", "L4, RTX 4090"),
    Generation("Hopper", "9.0", "H100, H200"),
    Generation("Blackwell", "10.0", "B200"),
    Generation("Blackwell", "10.3", "B300"),
    Generation("Blackwell", "12.0", "RTX 5090"),
)
_AARCH64 = (
    Generation("Turing", "7.5", "T4G"),
    Generation("Ampere", "8.0", "A100"),
    Generation("Ampere", "8.7", "Jetson Orin"),
    Generation("Hopper", "9.0", "GH200"),
    Generation("Blackwell", "10.0", "GB200"),
    Generation("Blackwell", "10.3", "GB300"),
    Generation("Blackwell", "11.0", "Jetson Thor"),
    Generation("Blackwell", "12.1", "DGX Spark"),
)


def found_beside(arch: str | None) -> tuple[Generation, ...]:
    """Returns the generations that come with this CPU architecture, oldest first."""
    return _AARCH64 if arch == "aarch64" else _X86_64
