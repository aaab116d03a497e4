"""One reader for each kind of log. None raises on a record of the wrong shape."""

from headway_proxy.scan.formats import atif, claude_code, codex, gemini_cli, opencode, otel, pi
from headway_proxy.scan.formats.base import DatabaseReader, Format

FORMATS: tuple[Format, ...] = (atif, otel, codex, pi, opencode, gemini_cli, claude_code)

# By a table that only that program's SQLite file has.
DATABASES: dict[str, DatabaseReader] = {"part": opencode.read_database, "transcript_events": pi.read_database}
