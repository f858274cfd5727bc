"""A model as an ONNX graph. The formulas are the model's own; only the traversal is written here."""
