"""Stores behind a network: web servers, S3, and what obstore reaches."""
