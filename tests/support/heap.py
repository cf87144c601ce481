"""A device memory that NumPy code cannot reach by accident, since its addresses are made up."""

import numpy as np


class Heap:
    SPACING = 1 << 32

    def __init__(self):
        self.blocks = {}
        self.allocations = self.copies = 0

    def allocate(self, nbytes):
        self.allocations += 1
        self.blocks[self.allocations] = np.zeros(nbytes, np.uint8)
        return self.allocations * self.SPACING

    def free(self, address):
        del self.blocks[address // self.SPACING]

    def bytes_at(self, address):
        return self.blocks[address // self.SPACING][address % self.SPACING :]

    def write(self, address, data):
        self.copies += 1
        self.bytes_at(address)[: data.size] = data

    def read(self, address, data):
        self.copies += 1
        data[:] = self.bytes_at(address)[: data.size]

    def view(self, x):
        return np.ndarray(x.shape, x.dtype, self.bytes_at(x.address), 0, x.strides)
