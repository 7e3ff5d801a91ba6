"""The report: text, tables, plots and HTML pages."""
