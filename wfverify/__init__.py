"""Exact Wright–Fisher diffusion, and the checks that show whether a sampler is right."""
