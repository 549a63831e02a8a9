"""The GPU generations that an audit answers for when no host is named."""

from typing import NamedTuple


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
    """The generations that come with this CPU architecture, oldest first."""
    return _AARCH64 if arch == "aarch64" else _X86_64
