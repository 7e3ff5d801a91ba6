"""Image readers, spreadsheets and atomic writes."""
