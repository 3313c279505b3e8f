"""The networks: block factories, the builder, the table of architectures and pretrained weights."""
