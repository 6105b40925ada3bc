"""Puts a model's preprocessing in front of its ONNX graph, and checks the result. Only a module needs torch."""

TOLERANCE = 1e-5
"""How far an answer may be from the user's own score, or for a score over 1, that share of it."""
