"""Exact Wright–Fisher diffusion, and the checks that show whether a sampler is right."""

from .backends.threads import get_threads, set_threads
from .processes.wright_fisher import WrightFisher

__all__ = ["WrightFisher", "get_threads", "set_threads"]
