"""What the CPU rasteriser's kernels agree on. The thresholds are gsplat's, so both draw the same picture."""

DILATION = 0.3  # px², added to the projected covariance
NEAR, FAR = 0.01, 1e10
MAX_ALPHA, MIN_ALPHA, MIN_LIGHT = 0.999, 1 / 255, 1e-4

CHUNK = 2048  # Gaussians to a task
TILE_WIDTH, TILE_HEIGHT = 64, 32

# A splat is a projected Gaussian: log2(alpha) = PEAK + XX dx² + XY dx dy + YY dy², drawn inside a box of pixels.
X, Y, XX, XY, YY, PEAK, RED, GREEN, BLUE, DEPTH, LEFT, RIGHT, TOP, BOTTOM = range(14)
SPLAT_FIELDS = 14
# Its gradient has the first ten slots. X to PEAK hold pixels' sums of dL/dln(alpha) times dx, dy, dx², dx dy, dy², 1.
GRADIENT_FIELDS = 10
