"""Turns a CatBoost model into standard ONNX nodes and a wrap spec. It reads the saved file, and needs no `catboost`."""
