"""From a PyTorch model to one checked ONNX file."""
