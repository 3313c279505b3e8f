"""From a split to batches."""
