"""Asks NVML whether anything else uses the GPU, and whether the GPU is holding its clock back."""

from __future__ import annotations

import ctypes
import os
import time
from ctypes import byref, c_uint, c_ulonglong, c_void_p

IDLE_PERCENT = 5
_SM_CLOCK = 1
_THROTTLING = {
    0x4: "its power limit",
    0x8: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "its power supply",
}


class Monitor:
    """NVML's view of the GPU that is being timed.

    Where NVML is missing or cannot answer, as on a MIG slice, it reports nothing amiss.
    """

    def __init__(self) -> None:
        self._handle = c_void_p()
        try:
            self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0]
        if self._nvml.nvmlInit_v2():
            return
        if first.startswith(("GPU-", "MIG-")):
            self._nvml.nvmlDeviceGetHandleByUUID(first.encode(), byref(self._handle))
        else:
            self._nvml.nvmlDeviceGetHandleByIndex_v2(int(first) if first.isdecimal() else 0, byref(self._handle))

    def _ask(self, function: str, *arguments: object) -> None:
        if self._handle:
            getattr(self._nvml, function)(self._handle, *arguments)

    def processes(self) -> int:
        count = c_uint()
        self._ask("nvmlDeviceGetComputeRunningProcesses", byref(count), None)  # This sets the count that it needs.
        return count.value

    def wait_until_idle(self, seconds: float) -> bool:
        """Waits for the GPU to be idle, and returns False if it is still at work after that long.

        The caller must have nothing running on it.
        """
        deadline, rates = time.monotonic() + seconds, (c_uint * 2)()
        while True:
            self._ask("nvmlDeviceGetUtilizationRates", rates)
            if rates[0] <= IDLE_PERCENT or time.monotonic() > deadline:
                return bool(rates[0] <= IDLE_PERCENT)
            time.sleep(0.05)

    def clock_mhz(self) -> int:
        clock = c_uint()
        self._ask("nvmlDeviceGetClockInfo", _SM_CLOCK, byref(clock))
        return clock.value

    def throttled_by(self) -> set[str]:
        reasons = c_ulonglong()
        self._ask("nvmlDeviceGetCurrentClocksThrottleReasons", byref(reasons))
        return {words for bit, words in _THROTTLING.items() if reasons.value & bit}
