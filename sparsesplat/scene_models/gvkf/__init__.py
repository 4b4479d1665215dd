"""GVKF's scene model (Song, Cheng and Wang, NeurIPS 2024): latent codes in sparse voxels, decoded to Gaussians."""
