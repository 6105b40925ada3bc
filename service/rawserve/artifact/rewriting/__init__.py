"""Rewriting a model's graph for a GPU. Only this package needs onnx-ir, so import it only when a GPU is used."""
