"""Stock Keras layers with faster TensorFlow kernels behind them."""
