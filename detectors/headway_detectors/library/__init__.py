"""Judge the calls of an agent in its own process. See docs/python.md."""
