"""Follows the values of a graph's inputs through its nodes, without running it."""
