"""A tree of arrays as the columns of one matrix, so that selecting or moving its rows is a single operation."""

import math
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import PyTree

from hmmjax.runtime.arrays import AnyArray, get_namespace


class Packing(NamedTuple):
    """The structure of a tree, and each leaf's dtype and shape without the batch axis."""

    structure: jax.tree_util.PyTreeDef
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @classmethod
    def from_tree(cls, tree: PyTree) -> Self:
        """Return the packing of `tree`, whose leaves have a leading batch axis."""
        leaves, structure = jax.tree.flatten(tree)
        return cls(structure, tuple((leaf.shape[1:], leaf.dtype) for leaf in leaves))

    def unpack(self, matrix: AnyArray, batch_axis: int = 0) -> PyTree:
        """Return the inverse of `pack_tree`. `batch_axis` is 0 or -1."""
        leaves, start, count = [], 0, matrix.shape[batch_axis]
        for shape, dtype in self.leaves:
            columns = slice(start, start := start + math.prod(shape))
            leaf = matrix[columns].reshape(*shape, count) if batch_axis else matrix[:, columns].reshape(count, *shape)
            leaves.append(leaf.astype(dtype))
        return self.structure.unflatten(leaves)


def pack_tree(tree: PyTree, batch_axis: int = 0) -> AnyArray:
    """Return the leaves side by side as one float64 matrix. `batch_axis`, 0 or -1, keeps its position."""
    leaves = jax.tree.leaves(tree)
    count = leaves[0].shape[batch_axis]
    flat = [leaf.reshape((-1, count) if batch_axis else (count, -1)) for leaf in leaves]
    return get_namespace(leaves).concatenate(flat, axis=1 + batch_axis, dtype=float)
