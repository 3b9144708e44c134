"""Further experiments, one file each. Run one with `python -m studies.NAME`."""
