"""The HTTP transport: connections, routes and statuses, and the FastAPI app for all but predictions."""
