"""Flags, commands and the launcher."""
