"""Cameras, points and Gaussians: the types that every layer shares. `camera.py` defines the coordinate conventions."""
