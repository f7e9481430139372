"""What a DVC workspace is made of: settings, manifests and scratch space."""
