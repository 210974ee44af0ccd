"""Checks of a whole training loss and a whole sampler, which are handed a stand-in for their network."""
