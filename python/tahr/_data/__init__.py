"""A user's data as batches, and the preprocessing that a model remembers of it."""
