"""timm's checkpoints, and how they get into our models."""
