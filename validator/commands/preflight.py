"""`preflight`: a quick check of a job's GPUs, as a command, as an exported file, or inside the job's own process."""

import io
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

from validator.backends import bundle
from validator.probe import preflight
from validator.probe.preflight import Outcome
from validator.util.errors import Exit, UsageError, ValidatorError

_FIRST_LINE = b"#!/usr/bin/env python3\n"


class PreflightError(ValidatorError):
    """A GPU cannot be used. Each of `faults` has the `gpu`, the `cause`, a `summary`, a `fix` and the `error`."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.text)
        self._outcome = outcome
        self.faults = [fault for fault in outcome.faults if fault.stops_the_job]
        self.exit_code = Exit(outcome.exit_code)

    def __reduce__(self) -> tuple[type, tuple[Outcome]]:
        return type(self), (self._outcome,)  # Launchers pickle a worker's error to pass it on.


def export(path: Path) -> None:
    """Writes the preflight as one file that any Python from 3.8 on can run."""
    packed = io.BytesIO(bundle.with_bytecode(bundle.code("preflight", "causes")))
    # Compressed, it fits in a ConfigMap. Without dates, exporting it again leaves an image's cached layers valid.
    buffer = io.BytesIO()
    with zipfile.ZipFile(packed) as source, zipfile.ZipFile(buffer, "w") as archive:
        for name in source.namelist():
            archive.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    try:
        path.write_bytes(_FIRST_LINE + buffer.getvalue())
        path.chmod(0o755)
    except OSError as error:
        raise UsageError(f"{path}: cannot write the file: {error.strerror}") from None


def check(python: str, timeout: float, use_torch: bool) -> Outcome:
    """Checks every visible GPU with this interpreter's environment."""
    if sys.platform != "linux":
        raise UsageError("preflight runs only on Linux; --export writes it as a file that you can take there")
    with tempfile.TemporaryDirectory(prefix="validator-") as folder:
        export(archive := Path(folder, "preflight.pyz"))
        return preflight.check_every_gpu([python, str(archive)], timeout, use_torch)


def check_in_this_process(devices: object, timeout: float) -> str:
    """Checks some of torch's devices, and returns the text of a pass. It raises PreflightError otherwise."""
    several = devices if isinstance(devices, Iterable) and not isinstance(devices, str) else [devices]
    indexes = list(dict.fromkeys(map(_index, several)))
    if not indexes:
        raise UsageError("the list of devices is empty")
    outcome = preflight.check_in_this_process(indexes, timeout)
    if outcome.exit_code:
        raise PreflightError(outcome)
    return outcome.text


def _index(device: object) -> int:
    """Returns the number of a device that is given as torch takes it. None and `cuda` mean the current one."""
    if device is None or str(device) == "cuda":
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        return cuda.current_device() if cuda and cuda.is_initialized() else 0
    if found := re.fullmatch(r"(?:cuda:)?([0-9]{1,2})", str(device)):
        return int(found[1])
    raise UsageError(f"{device!r} is not a CUDA device; name one as 0, 'cuda:0' or torch.device('cuda', 0)")
