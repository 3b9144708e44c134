"""Tools for contributors; the wheel holds none of them."""
