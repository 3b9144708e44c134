"""The figures of the article that this benchmark reconstructs. None of them is our measurement."""

from typing import NamedTuple

LABEL = "SOTAAZ Lab, published"
CREDIT = (
    'The lines marked "SOTAAZ Lab, published" are from its article "We Built Five Multi-Agent '
    'Architectures and Gave Them the Same Job": Qwen3.5-27B Q4_K_M, three seeds, on their own '
    "documents, questions and prompts. Ours are a reconstruction, so no test is made between the "
    "two. The article seems to count an episode with a cut-off anywhere as wrong, as our "
    "Strict column does."
)
EPISODES = 48
HIDDEN_TESTS = 60


class Published(NamedTuple):
    correct: int
    tokens: int
    calls: float
    passed: tuple[int, int, int]
    coding_tokens: int
    coding_calls: float


FIGURES = {
    "single": Published(45, 4_468, 1.3, (60, 60, 60), 22_067, 4.0),
    "skills": Published(48, 4_391, 2.3, (60, 60, 60), 21_601, 5.0),
    "subagents": Published(39, 6_422, 5.0, (60, 60, 60), 43_002, 9.3),
    "handoffs": Published(27, 4_452, 2.6, (0, 0, 0), 14_376, 5.3),
    "router": Published(37, 6_913, 4.8, (60, 60, 60), 45_738, 8.0),
}
