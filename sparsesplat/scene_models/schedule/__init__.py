"""Our own way to train Gaussians in few steps, on three photos or a thousand. Plain splats and GVKF's voxels use it.

`start` makes the first Gaussians, `evidence` measures how well the photos constrain each, `traits` turns that into how
each is regularised, and `model` has the schedule.
"""
