"""A machine with the GPUs that cells can use, and whose fault it is when a cell gets none that it can use."""

import os
import platform
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from validator.catalog import compatibility, toolkits
from validator.causes import CAUSES, CauseId, named
from validator.judging import logs
from validator.judging.causes import describe
from validator.judging.evidence import Transcript
from validator.judging.facts import Facts
from validator.model import Finding, Gpu, Host
from validator.probe.events import Device as Device
from validator.probe.events import Survey
from validator.util import versions
from validator.util.errors import CellProblem, CombinationFault, HostError, UsageError
from validator.util.groups import grouped

_ARCHS = {"amd64": "x86_64", "arm64": "aarch64"}
PCI_DEVICES = Path("/sys/bus/pci/devices")


@dataclass(frozen=True)
class Machine:
    """A host, and the GPUs on it that cells may use."""

    host: Host
    devices: tuple[Device, ...] = ()
    all_devices: tuple[Device, ...] = ()
    """All of the host's GPUs, including those that `--gpus` left out."""

    def models(self) -> dict[str, list[Device]]:
        """Returns the devices by the name of their model."""
        return grouped(self.devices, lambda device: device.name)

    def to_name(self, devices: Sequence[Device]) -> Sequence[Device]:
        """Returns the devices that must be asked for by UUID.

        A host's only GPU need not be, and a Jetson's cannot be.
        """
        return () if len(self.all_devices) == 1 else devices

    def by_number(self, devices: Sequence[Device]) -> dict[str, str]:
        """Returns the variables that select these GPUs on this machine. Many programs cannot read a UUID there."""
        is_limited = "CUDA_VISIBLE_DEVICES" in os.environ
        if len(devices) == len(self.all_devices) and not is_limited:
            return {}

        def name(device: Device) -> str:
            # Without NVML's facts, the index counts only the GPUs that this process may see.
            is_shifted = is_limited and device.free_bytes is None
            return device.uuid if is_shifted or device.uuid.startswith("MIG-") else str(device.index)

        names = list(map(name, devices))
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(names)} if names else {}

    def targets(self) -> list[tuple[str | None, list[Device]]]:
        """Returns what each cell gets a record for: every GPU model with its devices, or one entry for no GPU."""
        return [*self.models().items()] or [(None, [])]

    def with_survey(self, survey: Survey, wanted: str | None = None) -> "Machine":
        """Returns the machine with the driver and the GPUs that a survey found. `wanted` is the text of `--gpus`."""
        machine = replace(self, devices=tuple(_pick(survey.gpus, wanted)), all_devices=survey.gpus)
        gpus = [
            Gpu(
                name=name,
                count=len(same),
                compute_capability=same[0].compute_capability,
                memory_bytes=same[0].memory_bytes,
                brand=same[0].brand,
            )
            for name, same in machine.models().items()
        ]
        driver, driver_cuda = survey.driver, survey.driver_cuda
        if driver and (not driver_cuda or compatibility.is_forward_compat(survey.libcuda, driver)):
            driver_cuda = toolkits.driver_cuda(driver)
        facts = {"driver": driver, "driver_cuda": driver_cuda, "wsl": survey.wsl, "gpus": gpus}
        return replace(machine, host=self.host.model_copy(update=facts))


def normal_arch(arch: str) -> str:
    return _ARCHS.get(arch.lower(), arch.lower())


def this_machine() -> Machine:
    return Machine(Host(id=socket.gethostname(), arch=normal_arch(platform.machine())))


def _pick(devices: Sequence[Device], wanted: str | None) -> Sequence[Device]:
    if not wanted or wanted == "all" or not devices:
        return devices
    picked = []
    for word in wanted.removeprefix("device=").replace(" ", "").split(","):
        found = [d for d in devices if word == str(d.index) or (len(word) > 4 and d.uuid.startswith(word))]
        if len(found) != 1:
            offered = ", ".join(f"{device.index} ({device.name})" for device in devices)
            raise UsageError(f"--gpus {word} names no single GPU; give all, none, a UUID or an index: {offered}")
        picked += found
    return list(dict.fromkeys(picked))


def hardware_present() -> bool:
    """Returns whether this machine has an NVIDIA GPU at all, with a working driver or without."""
    if os.path.exists("/dev/nvidiactl") or os.path.exists("/usr/lib/wsl/lib/libcuda.so.1"):
        return True
    try:
        return any(
            (device / "vendor").read_text().strip() == "0x10de" and (device / "class").read_text().startswith("0x03")
            for device in PCI_DEVICES.iterdir()
        )
    except OSError:
        return False


def survey_fault(survey: Survey, otherwise: CauseId) -> Finding:
    """Returns the reason why a survey found no GPU that CUDA can use. `otherwise` is the cause if none shows."""
    facts = Facts(driver=survey.driver, wsl=survey.wsl, libcuda=survey.libcuda)
    if folder := survey.driver_off_path:
        setting = f"env: {{LD_LIBRARY_PATH: {folder}:/usr/local/cuda/lib64}}"
        fix = f"add {folder} to LD_LIBRARY_PATH; for a cell that validator builds on an image, set `{setting}`"
        return describe("driver-not-on-library-path", facts, fix=fix)
    driver_answered = survey.libcuda or "NVML" in survey.error
    matched = logs.match(survey.error, facts)
    found = [cause for cause in matched if driver_answered and CAUSES[cause].blame != "nobody"]
    return describe(found[0] if found else otherwise, facts)


class NoGpu(HostError):
    """The error for a host that has no GPU, which `--allow-no-gpu` excuses."""

    def __init__(self, what: str = "this host has no NVIDIA GPU") -> None:
        hint = "Pass --allow-no-gpu to check all that needs none; the best verdict is then unverified."
        super().__init__(f"{what}.\n  {hint}", CellProblem("no-gpu", what))


class UnusableGpu(HostError):
    """The error for a GPU that is there but cannot be used, which `--allow-no-gpu` does not excuse."""

    def __init__(self, finding: Finding, evidence: str = "", survey: Survey | None = None) -> None:
        self.finding, self.survey, self._evidence = finding, survey, " ".join(evidence.split())[-400:]
        lines = [f"the GPU cannot be used: {finding.summary} [{finding.id}]", f"fix: {finding.fix}"]
        if evidence:
            lines.append(f"seen: {self._evidence}")
        lines.append("To leave the GPU out on purpose, pass --gpus none.")
        super().__init__("\n  ".join(lines), CellProblem(named(finding.id).id, finding.summary, finding.fix))

    @classmethod
    def from_words(cls, words: str, otherwise: CauseId, host: Host) -> "UnusableGpu":
        """Returns the error for what a runtime or a probe printed. `otherwise` is the cause if the words name none."""
        facts = Facts(driver=host.driver, driver_cuda=host.driver_cuda, wsl=host.wsl)
        return cls(describe(next(iter(logs.match(words, facts)), otherwise), facts), words)

    @property
    def is_cells_own(self) -> bool:
        """Tells whether the fault is the cell's own. It then says nothing of the host, so the other cells go on."""
        return _is_cells_own(self.finding)

    @property
    def shows_no_driver(self) -> bool:
        """Tells whether a survey found no trace of a driver. `--allow-no-gpu` excuses such a node of a cluster."""
        found = self.survey
        return found is not None and not (found.driver or found.libcuda or "NVML" in found.error)

    def on_this_host(self, is_built: bool) -> Exception:
        """Returns what to raise on a single host: this error, which ends the run, or a problem for one cell.

        An existing image can hide the GPU from itself, which says nothing of the other cells.
        """
        return self if is_built and not self.is_cells_own else as_problem(self.finding)

    def on_node(self, node: str, who: str) -> CellProblem:
        """Returns the problem for a node of a cluster, where the other classes of nodes go on."""
        if not self.survey:
            summary = f"the look at the GPU of {node} gave no answer: {self._evidence}"
        elif self.finding.id == "gpu-not-attached":
            summary = f"{node} offers a GPU, but {who} got none"
        else:
            summary = f"on {node}, {self.finding.summary}"
        return CellProblem(self.problem.cause, summary, self.finding.fix)


def proven(transcript: Transcript, host: Host, attach_fix: str | None = None, in_cell: bool = True) -> Survey:
    """Returns the probe's survey if it proves that the GPUs can be reached, and raises UnusableGpu otherwise.

    GPUs that a cell sees, and cannot use by its own fault, count as reached: its checks will tell the rest.
    `attach_fix` is the advice for a probe that got no GPU.
    """
    found = transcript.survey
    if not found:
        cause = "driver-wedged" if transcript.begun else "probe-incomplete"
        raise UnusableGpu.from_words(transcript.tail(5), cause, host)
    if found.usable:
        return found
    fault = survey_fault(found, "gpu-not-attached")
    if in_cell and found.gpus and _is_cells_own(fault):
        return found
    if attach_fix and fault.id == "gpu-not-attached":
        fault.fix = attach_fix
    raise UnusableGpu(fault, found.error, found)


def _is_cells_own(finding: Finding) -> bool:
    return finding.blame in ("image", "combination")


def as_problem(finding: Finding) -> CellProblem:
    kind = CombinationFault if _is_cells_own(finding) else CellProblem
    return kind(named(finding.id).id, finding.summary, finding.fix)


def as_host_error(problem: CellProblem) -> HostError:
    """Turns a problem that keeps every cell from running into an error that ends the run."""
    fix = describe(problem.cause, Facts(), fix=problem.fix).fix
    return HostError(f"{problem.summary} [{problem.cause}]\n  fix: {fix}", problem)


class StartRefused(CellProblem):
    """The problem that an engine, a kubelet, the runtime or NVIDIA's hook would not start a container."""

    def __init__(self, words: str, cause: CauseId = "engine-error") -> None:
        super().__init__(cause, f"the container did not start: {words[-600:]}")
        self.words = words

    def explained(self, host: Host, image_env: Mapping[str, str]) -> CellProblem:
        """Returns the problem that the words name, or this one if they name no known cause."""
        cuda = versions.trim(image_env.get("CUDA_VERSION", ""), 2) or None
        facts = Facts(driver=host.driver, driver_cuda=host.driver_cuda, wsl=host.wsl, cuda=cuda)
        found = logs.explain(self.words, facts)
        return as_problem(found[0]) if found else self
