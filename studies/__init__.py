"""Further experiments, a file or a folder each. Run one with `python -m studies.NAME`."""
