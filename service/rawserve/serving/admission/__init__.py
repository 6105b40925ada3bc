"""What a request must pass before it is queued: API keys, and limits on the bytes that a worker holds."""
