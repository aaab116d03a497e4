"""The `headway` command: one module a subcommand."""
