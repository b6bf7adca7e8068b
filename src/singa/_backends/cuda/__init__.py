"""CUDA devices. NVIDIA's libraries are imported only once one is looked for."""
