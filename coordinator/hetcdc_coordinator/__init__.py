"""The coordinator service: membership, the catalog, and driving jobs. No data passes through it."""
