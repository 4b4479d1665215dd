"""Training the upsamplers: `python -m sparsesplat.upsampling.train`."""
