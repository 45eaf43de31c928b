"""S3 and the services that speak its API, through our own HTTP client."""
