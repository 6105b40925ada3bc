"""Generated requests and their outcomes, for the tests of the readers and of the prediction log."""
