"""The ONNX files. They are translations of the TFLite graphs, so folding and quantising are done once."""
