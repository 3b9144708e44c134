"""Marking answers and code, and naming the cause of a failure."""
