"""The export to ONNX: two graphs that are derived from the reference operators, and a program that searches."""
