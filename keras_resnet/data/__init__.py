"""From a source, through a catalog and TFRecords, to batches."""
