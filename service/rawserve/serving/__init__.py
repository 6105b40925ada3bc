"""Batching, the loaded models and their metrics. Nothing here knows of HTTP."""
