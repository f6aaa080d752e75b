"""GpuAcc on a real GPU, beside PyTorch and OpenCV."""
