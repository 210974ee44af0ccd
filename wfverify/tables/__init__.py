"""The law of the lineage count in float64, and the tables that the kernels read, built on the host on demand."""
