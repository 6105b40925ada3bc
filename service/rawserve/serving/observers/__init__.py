"""What gets a copy of answered requests: shadows, the prediction log and the access log."""
