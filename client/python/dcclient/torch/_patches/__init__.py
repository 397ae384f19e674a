"""What the import changes in PyTorch, where a backend's own interface falls short."""
