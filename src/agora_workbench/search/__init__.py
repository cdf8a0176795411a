"""Text ranking that tool search and the data catalog share."""
