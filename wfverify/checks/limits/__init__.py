"""The claims that make discrete, Gaussian and simplex diffusion one family. One file a claim."""
