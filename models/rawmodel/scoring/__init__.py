"""Scores files with a saved model, for `rawmodel predict`. Needs nothing from the train extra."""
