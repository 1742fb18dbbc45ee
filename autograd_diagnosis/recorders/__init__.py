"""Listeners that note what several checks need to know. They report nothing."""
