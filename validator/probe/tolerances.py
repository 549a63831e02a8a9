"""How far a healthy result may lie from float64, as a share of the reference's largest value.

The reference starts from the same rounded inputs, so two sources of error remain:

- Rounding to the working type: of the result, and of the few intermediates that fused kernels keep in it.
  Each costs at most one unit roundoff; ROUNDINGS allows for eight.
- Accumulating n terms in float32, which every type here does. Those errors add like a random walk, to about
  sqrt(n) units. ALGORITHM_FACTOR covers Winograd and FFT convolutions, whose transforms amplify it.

A wrong kernel is off by a large share of the result, far above either.
"""

from __future__ import annotations

import math

UNIT_ROUNDOFF = {"float32": 2.0**-24, "tf32": 2.0**-11, "float16": 2.0**-11, "bfloat16": 2.0**-8}
ROUNDINGS = 8
ALGORITHM_FACTOR = 32
# TF32 rounds the inputs of every product, which can add up over a chain of them. Up to this many times its
# tolerance, drift that vanishes with TF32 off is reported and not failed.
TF32_DRIFT_FACTOR = 4


def tolerance(precision: str, terms: int) -> float:
    return ROUNDINGS * UNIT_ROUNDOFF[precision] + ALGORITHM_FACTOR * UNIT_ROUNDOFF["float32"] * math.sqrt(terms)
