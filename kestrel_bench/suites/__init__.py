"""Suites: documents, questions and a coding task, read as data."""
