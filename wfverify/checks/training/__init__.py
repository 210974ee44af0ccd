"""Claims about a learned model. These checks need the extra `train`."""
