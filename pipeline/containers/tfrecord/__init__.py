"""Features to TFRecord bytes and back, without TensorFlow."""
