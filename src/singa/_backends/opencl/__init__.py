"""OpenCL devices, through PyOpenCL, which is imported only once one is looked for."""
