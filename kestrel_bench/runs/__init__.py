"""Planning, playing and resuming a run, here or on a cluster."""
