"""PyTorch's two modes, and the functions and operators that they must treat specially."""
