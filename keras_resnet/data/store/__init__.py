"""From those rows to checked images, with one identity and one side of the split each."""
