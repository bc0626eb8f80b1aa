"""Markdown and HTML files: finding their prose, and replacing it without touching the rest."""
