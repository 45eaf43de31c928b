"""What all stores behind a network share."""
