"""Cameras for a few photos, which may be far apart."""
