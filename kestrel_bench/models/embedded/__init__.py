"""The fallback engine: llama-cpp-python in this process."""
