"""To be deleted once the changes under way have landed."""

from validator.causes import CauseId as CauseId
