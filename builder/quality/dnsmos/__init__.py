"""DNSMOS P.835 in PyTorch."""
