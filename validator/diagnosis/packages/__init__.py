"""What the `package NAME` checks mean for a cell, and what to do about a broken package."""
