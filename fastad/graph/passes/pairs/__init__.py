"""Complex rows as pairs of real ones, so that later passes and kernels know only real numbers."""
