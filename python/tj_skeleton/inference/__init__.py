"""Running the network: normalisation, tiling, ONNX Runtime, and estimation of the cell size."""
