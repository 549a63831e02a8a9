"""What runs inside a cell. It needs only Python 3.8's standard library, and imports nothing from the controller."""
