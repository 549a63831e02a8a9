"""How each well-known library is loaded and run. The table in `..table` names these functions."""
