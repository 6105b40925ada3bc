"""Puts a model's preprocessing in front of its ONNX graph, and checks the result. Only a module needs torch."""
