"""Record what the proxy judges, so that `headway replay` can judge it again under other settings."""

from headway_proxy.recording.options import Extra, record_options, recorder

__all__ = ["Extra", "record_options", "recorder"]
