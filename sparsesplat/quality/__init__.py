"""How good a model is: its scores, and what the photos confirm."""
