"""Headway's settings: reading them, checking them, and finding those that apply to one call."""

from headway_proxy.config.addresses import Address, hide_password, hide_path
from headway_proxy.config.errors import ConfigError, UnknownProfileError
from headway_proxy.config.loading import Overrides, load_config
from headway_proxy.config.model import Config, Mode, Upstream
from headway_proxy.config.policies import Policies
from headway_proxy.config.units import format_duration, format_size, parse_duration, parse_size

__all__ = [
    "Address",
    "Config",
    "ConfigError",
    "Mode",
    "Overrides",
    "Policies",
    "UnknownProfileError",
    "Upstream",
    "format_duration",
    "format_size",
    "hide_password",
    "hide_path",
    "load_config",
    "parse_duration",
    "parse_size",
]
