"""A few photos to a 3D Gaussian splat. The commands are the functions of `sparsesplat.api`."""
