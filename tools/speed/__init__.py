"""The speed benchmark: `make speed`. docs/speed.md has its figures and method."""
