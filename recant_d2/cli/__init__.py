"""The `recant` command: one module for each subcommand."""
