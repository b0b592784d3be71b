"""The report: one page of charts, as a file or served live with the review queue."""
