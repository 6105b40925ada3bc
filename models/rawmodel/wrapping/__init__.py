"""Puts vocabularies in front of an ONNX graph that takes row numbers. Needs no torch."""
