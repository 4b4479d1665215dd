"""Cameras for photos, and sparse points for cameras."""
