"""One trainer, and the scene models that it fits to photos."""
