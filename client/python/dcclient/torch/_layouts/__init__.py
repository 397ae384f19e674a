"""Redistributing a DTensor."""
