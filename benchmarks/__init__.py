"""Benchmarks that need a checkout. Run each from its root: python -m benchmarks.NAME --help"""
