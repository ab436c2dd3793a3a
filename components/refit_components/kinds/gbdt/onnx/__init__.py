"""Trees as an ONNX model, with the inputs and outputs of `from_columns`. It needs the extra `onnx`."""
