"""Reading files and tables in chunks, and working out what their columns are."""
