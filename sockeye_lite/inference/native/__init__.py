"""The native decoder: a Transformer's encoder, decoder and search in C++ (ops/csrc/decoding), without MXNet."""
