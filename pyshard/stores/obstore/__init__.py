"""The stores that obstore reaches."""
