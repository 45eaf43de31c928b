"""HTTP: connections, replies, and files on a web server."""
