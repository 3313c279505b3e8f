"""The TFLite files."""
