"""The paper's comparison of networks, and its ablation."""
