"""One record of what happens to runs, and the outputs that it feeds, off the path of any request."""
