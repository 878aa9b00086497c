"""A `BenchmarkClient` for each baseline implementation. Requires the `bench` extra."""
