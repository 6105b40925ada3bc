"""The `rawserve` command, its settings and its processes."""
