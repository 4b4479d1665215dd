"""The one trainer, and the parts that scene models are built from: an optimiser, losses and density control."""
