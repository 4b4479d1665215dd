"""What the CPU rasteriser's kernels agree on. The thresholds are gsplat's, so both draw the same picture."""

import math

from sparsesplat.compute.jit import kernel

DILATION = 0.3  # px², added to the projected covariance
NEAR, FAR = 0.01, 1e10
MAX_ALPHA, MIN_ALPHA, MIN_LIGHT = 0.999, 1 / 255, 1e-4
CUTOFF = math.log2(MIN_ALPHA)

CHUNK = 2048  # Gaussians to a task
BLOCK, TILE = 4, 32  # pixels along a side. A tile has 64 blocks, so any set of them is one word

# A splat is a projected Gaussian: log2(alpha) = PEAK + XX dx² + XY dx dy + YY dy². It is drawn in the blocks at whose
# centres the like form in HULL's three slots is under 1.
X, Y, XX, XY, YY, PEAK, RED, GREEN, BLUE, DEPTH, HULL = range(11)
SPLAT_FIELDS = 16  # a cache line
# Its gradient has the first ten slots. X to PEAK hold pixels' sums of dL/dln(alpha) times dx, dy, dx², dx dy, dy², 1.
GRADIENT_FIELDS = 10
LEFT, RIGHT, TOP, BOTTOM = range(4)  # of a splat's box of pixels


@kernel
def chunk_count(gaussians: int) -> int:
    """The same for a count that is padded to whole vectors. An empty table has one empty chunk."""
    return max(-(-gaussians // CHUNK), 1)
