"""PyTorch's private names, and what is known of its functions."""
