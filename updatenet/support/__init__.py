"""Plumbing that every part shares: errors, files, hashes, checkpoints and progress."""
