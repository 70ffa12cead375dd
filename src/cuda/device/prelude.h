/* What every CUDA kernel begins with. It includes nothing, since NVRTC has no headers. */
