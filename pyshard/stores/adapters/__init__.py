"""The stores of other libraries, and the user's own, as pyshard's."""
