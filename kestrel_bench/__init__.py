"""The plumbing of Kestrel Bench: hand `main` an `Experiment`, get runs, resume and reports.

The names in `__all__` are the public interface. Everything else may change between releases.
"""

from kestrel_bench.cli.commands import main
from kestrel_bench.core.episode import Episode
from kestrel_bench.core.experiment import Experiment, Grade, Task
from kestrel_bench.core.records import Record
from kestrel_bench.core.replies import Reply, ToolCall
from kestrel_bench.core.suite import Document

__all__ = [
    "Document",
    "Episode",
    "Experiment",
    "Grade",
    "Record",
    "Reply",
    "Task",
    "ToolCall",
    "main",
]
