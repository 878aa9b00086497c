"""Python code that runs in fork servers and workers. It imports little, since each mapped page slows a fork."""
