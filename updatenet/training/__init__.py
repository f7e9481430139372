"""Fitting a rule to a store, and choosing among candidates by tracking."""
