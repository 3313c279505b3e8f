"""Recipes, the trainer, runs on disk, reports and the search."""
