"""`episode.base_url`: the loopback endpoint for agents in other frameworks."""
