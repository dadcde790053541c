"""The classes of a drug row, given its route of administration."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from noxsift.core.arrays import Ints
from noxsift.vocabulary.drugs.routes import Route, parse_route

VARIANT_COLUMN = "route_variant"


@dataclass(frozen=True, eq=False)
class RouteVariants:
    """A *variant* is a drug as given by one route.

    Variant i is node i by any route that rules out none of its classes. Further variants follow.
    """

    node: Ints
    route: Ints
    """`Route.UNKNOWN` for the variants that are nodes."""
    lineage: csr_array
    """Variants by nodes: the drug, and the classes that the route allows."""
    usual_lineage: csr_array
    """`lineage` without the classes that are possible, but not the drug's usual use."""

    @property
    def has_restrictions(self) -> bool:
        return bool(self.route.any())

    def find_variants(self, nodes: Ints, routes: Ints) -> Ints:
        """Return the variant of each of `nodes` by the corresponding element of `routes`."""
        node_count = self.lineage.shape[1]
        lookup = np.tile(np.arange(node_count, dtype=np.uint32), (len(Route), 1))
        lookup[self.route, self.node] = np.arange(len(self.node))
        return np.asarray(lookup[routes, nodes])

    def add_variant_column(self, drugs: pl.LazyFrame) -> pl.LazyFrame:
        """Add `VARIANT_COLUMN` to drug rows, if they have a `route` that can rule out a class."""
        route_dtype = drugs.collect_schema().get("route")
        if route_dtype is None or route_dtype.is_nested() or not self.has_restrictions:
            return drugs

        def convert_batch(batch: pl.Series) -> pl.Series:
            texts = batch.struct.field("route").cast(pl.String).fill_null("")
            parsed = {text: int(parse_route(text)) for text in ["", *texts.unique()]}
            routes = texts.replace_strict(parsed, return_dtype=pl.UInt8).to_numpy()
            return pl.Series(self.find_variants(batch.struct.field("drug").to_numpy(), routes))

        rows = pl.struct("drug", "route")
        variants = rows.map_batches(convert_batch, pl.UInt32, is_elementwise=True)
        return drugs.with_columns(variants.alias(VARIANT_COLUMN))
