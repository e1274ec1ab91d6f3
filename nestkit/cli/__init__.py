"""The `nestkit` command."""
