"""The `rawserve` command."""
