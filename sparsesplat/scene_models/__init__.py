"""The kinds of scene that the trainer fits to photos."""
