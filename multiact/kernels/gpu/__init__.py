"""Triton kernels on [members, units, ..., samples].

A member's numbers are added up in an order that follows from its own shapes alone, so its result
does not depend on its company in a pack.
"""
