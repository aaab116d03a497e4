"""Python's own settings, for a process that does nothing but serve."""

import gc
import sys

# Net new containers between collections. Higher saves little more CPU, and makes each pause longer.
_YOUNG_OBJECTS = 2000
# The loop gives up the GIL at each system call. While a thread judges a large result, it waits this long.
_SWITCH_SECONDS = 0.0002


def tune_for_serving() -> None:
    """Call it once everything is loaded: what exists by then is never searched for garbage again."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    sys.setswitchinterval(_SWITCH_SECONDS)
