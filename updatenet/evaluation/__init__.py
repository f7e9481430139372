"""Protocols, metrics, result files and paired statistics."""
