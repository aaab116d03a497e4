"""A smolagents program, which knows nothing of Headway. Its arguments are the agent's class and the task."""

import subprocess
import sys

import smolagents


@smolagents.tool
def shell(command: str) -> str:
    """Run a shell command.

    Args:
        command: The command line.
    """
    done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"Exit status {done.returncode}: {done.stdout}")
    return done.stdout


kind, task = sys.argv[1:]
model = smolagents.OpenAIModel("gpt-4o")
print(getattr(smolagents, kind)(tools=[shell], model=model, max_steps=200, verbosity_level=-1).run(task))
