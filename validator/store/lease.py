"""Keeps `clean` and runs on this machine out of each other's way."""

from collections.abc import Iterator
from contextlib import contextmanager

from validator.disk import home, lock
from validator.errors import HostError

BUSY = "a run is using the store, so nothing was removed; try again when it has ended"


@contextmanager
def store_lease(exclusive: bool = False) -> Iterator[None]:
    """Runs share it, and wait for a `clean`. A `clean` needs it to itself, and does not wait."""
    try:
        home().mkdir(parents=True, exist_ok=True)
        file = (home() / "lease").open("a")
    except OSError as error:
        raise HostError(
            f"cannot write to {home()}: {error.strerror}; set VALIDATOR_HOME to a writable folder"
        ) from None
    with file:
        if not lock(file, exclusive):
            raise HostError(BUSY)
        yield
