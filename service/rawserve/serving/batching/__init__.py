"""One model version's queue, and the running of its batches."""
