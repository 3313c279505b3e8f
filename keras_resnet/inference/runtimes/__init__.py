"""Opens exported files in the runtimes that they are made for."""
