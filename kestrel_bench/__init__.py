"""The plumbing of Kestrel Bench: hand `main` an `Experiment`, get runs, resume and reports.

The names below are the public interface. Every module with a leading underscore is private.
"""

from kestrel_bench._cli import main
from kestrel_bench._episode import Episode
from kestrel_bench._experiment import Experiment, Grade, Task
from kestrel_bench._replies import Reply, ToolCall
from kestrel_bench._suites.suite import Document

__all__ = ["Document", "Episode", "Experiment", "Grade", "Reply", "Task", "ToolCall", "main"]
