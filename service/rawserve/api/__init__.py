"""HTTP: the request path, the protocols, and the FastAPI app around them."""
