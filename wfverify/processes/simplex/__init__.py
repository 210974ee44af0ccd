"""The functions behind `WrightFisher` and `Moran`. They take arguments that the public calls have validated."""
