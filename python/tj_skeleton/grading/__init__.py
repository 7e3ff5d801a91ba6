"""Classification of the traced borders as stained, broken or ungraded, and the border loss."""
