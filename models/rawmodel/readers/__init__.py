"""Reads files, tables and Python rows in chunks, each of which knows where its rows came from."""
