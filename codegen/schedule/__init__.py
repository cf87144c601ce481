"""From a Graph to a list of steps, with nothing in it that belongs to one kind of device.

`lower` simplifies the graph, `fusion` groups its nodes into kernels, `loops` writes each group as
scalar code, and `plan` puts these together. A target then uses `stages` and `memory`.
"""
