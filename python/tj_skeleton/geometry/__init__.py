"""Arrays, label images, polylines, the border graph and user-drawn shapes."""
