"""Surfaces from any splat: GVKF's opacity field, depth and normal maps, and meshes."""
