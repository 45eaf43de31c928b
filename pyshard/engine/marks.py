"""The names of what pyshard stores beside a node's own files while it works on the node."""

PREFIX = ".pyshard-"  # of them all, in every release

NODE_LOCK = ".pyshard-job"  # held by a job or a stream
SHAPE_LOCK = ".pyshard-rows"  # held by an append, a resize, a refresh or a stream
LEASE = ".pyshard-claim"  # both of those, where there are no locks
EARLIER_LEASE = ".pyshard-stream"  # that a stream of an earlier release may have left
STAGING_PREFIX = ".pyshard-new-"  # of the folder that holds a replacement until it is whole

# White space after a document changes its bytes, and so its version, and nothing else.
TAKEN_OVER = b" "  # makes the conditional put of a lease's earlier holder fail
MOVING = b"\t"  # tells writers to look for a claim before they write
