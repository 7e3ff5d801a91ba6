"""Continuity, morphometry and topology, measured from the graph and the original pixels."""
