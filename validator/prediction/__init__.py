"""What a cell would do on a host, from facts alone.

A rule is a function that takes a CellOnHost, and yields each Trouble, Gap and Note that applies.
To add one, list it in its module's RULES.
"""

from validator.prediction.forecast import Forecast, forecast, foresee

__all__ = ["Forecast", "forecast", "foresee"]
