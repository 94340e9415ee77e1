"""The encoding of inputs as ONNX nodes."""
