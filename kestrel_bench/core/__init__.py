"""What every other folder is built from: tasks, episodes, the client, the log, safe text."""
