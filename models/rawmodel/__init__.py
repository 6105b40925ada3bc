"""Make one ONNX file, with its vocabularies and embeddings, from a PyTorch model."""
