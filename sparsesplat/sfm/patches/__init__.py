"""Cameras from dense, sub-pixel matches, which hold between photos that are far apart. `place` ties the steps together:

1. `features` gives seeds, from which `growth` spreads patches over each pair of photos that `matcher` chooses.
2. `hypotheses` finds the relative poses that could explain each pair's patches.
3. `mapper` joins those into a `model`, which `bundle` adjusts.
4. `verdict` keeps the cameras that can be trusted.

Photos are known by their indices. Pixels and lenses are at the size of `photo.Photo`, with pixel centres at +0.5.
"""
