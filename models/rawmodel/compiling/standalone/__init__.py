"""`--standalone`: a plain file whose graph does what the core does to a value before the model gets it."""
