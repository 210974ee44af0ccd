"""The simplex limit as a member of the family."""

from .simplex import SimplexDiffusion


class WrightFisher(SimplexDiffusion):
    pass
