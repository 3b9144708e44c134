"""A pattern of your own: one agent drafts, and a second checks the draft against the documents."""

import sys
from dataclasses import replace

import bench
from kestrel_bench import Episode, Reply, main


def second_look(episode: Episode) -> Reply:
    policies = "\n\n".join(doc.text for doc in episode.suite.documents)
    drafter = bench.Agent("drafter", f"Draft a response by these policies.\n\n{policies}")
    draft = bench.ask(episode, drafter, episode.task.turns[0])
    prompt = f"Go by these policies.\n\n{policies}\n\nA colleague's draft, to check:\n{draft}"
    return bench.converse(episode, bench.Agent("checker", prompt, bench.file_tools(episode)))


EXPERIMENT = replace(bench.EXPERIMENT, patterns={**bench.PATTERNS, "second_look": second_look})

if __name__ == "__main__":
    sys.exit(main(EXPERIMENT))
