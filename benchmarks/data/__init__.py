"""Seeded inputs, and checks of outputs that use none of hetcdc's code."""
