"""Variational autoencoders, and the heads that classify their latents."""
