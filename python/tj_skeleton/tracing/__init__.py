"""Conversion of probability maps to a graph of junctions, edges and cells."""
