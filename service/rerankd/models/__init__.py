"""Finding, tokenising, exporting and running a model. An engine is what runs one: ONNX Runtime or torch."""
