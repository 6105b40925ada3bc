"""`make bench-all`: every kind of model, through every interface, at three sizes."""
