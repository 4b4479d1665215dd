"""Tissue that moves before a fixed camera (SurgicalGaussian; Xie et al., MICCAI 2024). The camera is at the origin."""
