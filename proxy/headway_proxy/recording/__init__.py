"""Record what the proxy judges, so that `headway replay` can judge it again under other settings."""

from headway_proxy.recording.options import record_options
from headway_proxy.recording.recorder import Extra, recorder

__all__ = ["Extra", "record_options", "recorder"]
