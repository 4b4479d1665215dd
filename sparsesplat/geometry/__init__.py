"""Cameras, points and Gaussians: the types that every layer shares."""
