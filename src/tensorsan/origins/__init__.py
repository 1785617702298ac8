"""Where each value got its dtype, device and container."""
