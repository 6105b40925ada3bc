"""Admission, batching, the loaded models and their metrics. Nothing here knows of a transport."""
