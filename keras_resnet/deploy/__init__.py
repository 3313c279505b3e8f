"""Exports: SavedModel, TFLite, ONNX, their metadata, and the proof that they answer as the model does."""
