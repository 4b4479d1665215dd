"""Plain Gaussian splats."""
