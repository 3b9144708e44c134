"""`draft`: a model writes questions on a suite's documents, and code decides which to keep."""
