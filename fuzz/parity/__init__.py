"""Compares this checkout's readers and replies with release 1's, on generated requests."""
