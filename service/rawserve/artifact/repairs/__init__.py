"""Corrects the graphs that a converter writes wrongly, or that ONNX Runtime would run wrongly, before they are run."""
