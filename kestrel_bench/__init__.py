"""The plumbing of Kestrel Bench: hand `main` an `Experiment`, get runs, resume and reports.

The names in `__all__` are the public interface. Everything else may change between releases.
"""

from kestrel_bench.cli.commands import main
from kestrel_bench.core.episode import Episode
from kestrel_bench.core.experiment import Experiment, Repairs
from kestrel_bench.core.records import Record
from kestrel_bench.core.replies import Reply, ToolCall
from kestrel_bench.core.suite import Document
from kestrel_bench.core.task import Grade, Task
from kestrel_bench.grading.answers import unwrap
from kestrel_bench.grading.diagnosis import diagnose
from kestrel_bench.grading.typed import is_right, read_value
from kestrel_bench.suites.answers import same_text
from kestrel_bench.suites.built_in import built_in_suite

__all__ = [
    "Document",
    "Episode",
    "Experiment",
    "Grade",
    "Record",
    "Repairs",
    "Reply",
    "Task",
    "ToolCall",
    "built_in_suite",
    "diagnose",
    "is_right",
    "main",
    "read_value",
    "same_text",
    "unwrap",
]
