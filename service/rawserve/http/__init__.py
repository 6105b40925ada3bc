"""The HTTP protocol class that `rawserve serve` gives uvicorn: limits on connections, and fair scheduling."""
