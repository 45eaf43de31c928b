"""The name of every file and mark that pyshard stores beside Zarr's own.

libshard has the same names in csrc/array/document.h and csrc/io/path.h. Only it knows the mark
ahead of an appended index, which is in csrc/io/erase.c.
"""

# Beside any file in a folder.

LOCK_SUFFIX = ".__lock"  # tensorstore's too
TEMPORARY_SUFFIX = ".__tmp"  # also in KEY.__new.__tmp and KEY.__<16 hex digits>.__tmp
LEFTOVERS = (LOCK_SUFFIX, TEMPORARY_SUFFIX)

# Beside a node's own files, while it is worked on.

PREFIX = ".pyshard-"  # of them all, in every release
NODE_LOCK = ".pyshard-job"  # held by a job or a stream
SHAPE_LOCK = ".pyshard-rows"  # held by an append, a resize, a refresh or a stream
LEASE = ".pyshard-claim"  # both of those, where there are no locks
STAGING_PREFIX = ".pyshard-new-"  # of the folder that holds a replacement until it is whole
SOURCE_RECORD = ".pyshard-source"  # what a job's shards were made from, for resuming it
BLOCKS_FOLDER = f"{STAGING_PREFIX}blocks"  # the finished blocks of `map_blocks`
SEAL = ".pyshard-whole"  # all chunks of a new array are stored, and it only awaits its document
FILES_RECORD = ".pyshard-files"  # the other files that a conversion copies
APPEND_RECORD = ".pyshard-append"  # the shapes that a group's append is about to change
FRAMES_RECORD = ".pyshard-frames"  # the frames that a stream stores where the shape shows them
PROBE_PREFIX = ".pyshard-probe-"  # of the scratch objects that show what a store can do
DOCTOR_PREFIX = ".pyshard-doctor-"  # of the folder in which `pyshard doctor` tries a file system

# Beside an image's levels: the array that has the metadata of its frames.
FRAME_METADATA = "frame_metadata"

# The extension that makes a zarr.json a placeholder, since no reader understands it. In a staging
# folder, it is the name of the file that holds the placeholder.
UNFINISHED = "pyshard_unfinished"

# Among the attributes of an array that is being computed again in place.
REBUILD_ATTRIBUTE = UNFINISHED

# Among the attributes of an OME-Zarr group.

PYRAMID_NOTE = "pyshard_unfinished_ome"  # a pyramid is being built
UPDATE_NOTE = "pyshard_unfinished_update"  # the image is updated, and its labels have yet to follow
GROWTH_NOTE = "pyshard_unfinished_refresh"  # lower levels have grown, and have yet to be filled

# White space after a document changes its bytes, and so its version, and nothing else.

TAKEN_OVER = b" "  # makes the conditional put of a lease's earlier holder fail
MOVING = b"\t"  # tells writers to look for a claim before they write

# The user metadata of an object in a bucket, with its latest writes and unanswered requests.
OBJECT_METADATA = "pyshard"

# What only earlier releases stored. Beside these:
#
# - Their other locks start with PREFIX, and so are deleted with their node.
# - A placeholder without "owns" is in a folder that its job began empty (nodes/ownership.py).
# - The first release's shuffle in Zarr v3 took every item for 4 bytes (metadata/first_release.py).

EARLIER_LEASE = ".pyshard-stream"  # a stream's, which is honoured until it runs out
EARLIER_IMAGE_NOTE = PYRAMID_NOTE  # without "multiscales" beside it: the image is unfinished
