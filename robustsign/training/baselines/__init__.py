"""Training of the models that Filter-VAE is compared with."""
