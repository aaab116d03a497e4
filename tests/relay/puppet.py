"""A stdio server that does what each message's `params.do` says, and echoes any other line."""

import json
import os
import signal
import sys

signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
for line in sys.stdin.buffer:
    try:
        order = json.loads(line)["params"]["do"]
    except (ValueError, KeyError, TypeError, RecursionError):
        sys.stdout.buffer.write(line)
    else:
        sys.stdout.buffer.write(order.get("say", "").replace("<long>", "a" * 3_000_000).encode())
    sys.stdout.flush()
print("private:", os.environ.get("HEADWAY_ADMIN_TOKEN"), file=sys.stderr)
sys.exit(3)
