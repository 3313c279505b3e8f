"""The devices that train together: one protocol, with a TensorFlow and a JAX side."""
