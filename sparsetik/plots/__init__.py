"""Pictures of plain arrays. Matplotlib is imported on use."""
