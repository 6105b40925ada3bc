"""The FastAPI app: its routes, the prediction endpoint and the OpenAPI schema."""
