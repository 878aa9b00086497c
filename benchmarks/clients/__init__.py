"""A `BenchmarkClient` for each of isobooth's interfaces."""
