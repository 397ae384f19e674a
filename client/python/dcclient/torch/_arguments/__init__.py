"""The step between a call's tensors and the library."""
