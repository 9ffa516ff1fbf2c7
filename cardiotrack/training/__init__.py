"""Training of the segmentation networks. It needs torch and onnx; prediction does not."""
