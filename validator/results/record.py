"""The base class of everything that a report holds."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    # Fields from a later release survive a load and a save.
    model_config = ConfigDict(extra="allow", populate_by_name=True)
