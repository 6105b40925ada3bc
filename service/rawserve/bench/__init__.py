"""A load generator for any HTTP/1.1 service. It is internal: no name in here is public."""
