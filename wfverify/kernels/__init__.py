"""Scalar mathematics in plain Python, written once and compiled by both back ends."""
