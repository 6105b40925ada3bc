"""`rawmodel compile`: passes over a model file's graph, each checked against the file that went in."""
