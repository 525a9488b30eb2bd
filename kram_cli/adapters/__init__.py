"""An eraser in the form that another library wants: ONNX, scikit-learn or torch."""
