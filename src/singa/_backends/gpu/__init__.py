"""What CUDA and OpenCL devices share: kernels, their C source, and which serves which op."""
