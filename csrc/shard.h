/* libshard: read and write sharded Zarr arrays. This header is the reference manual.
 *
 * It has two levels. Most programs need only "Arrays" and "Streams" at the end of this file, which
 * open a local array by its path. The sections before them are the engine, for programs with their
 * own metadata or transport: the caller describes how one stored object (a shard, or a chunk of an
 * unsharded array) is encoded, as a shard_layout, and reads or writes many objects in one call.
 *
 * Conventions
 * - A function that can fail returns a shard_status and, if `error` is not NULL, describes the
 *   failure there. Nothing aborts or prints. Malformed stored bytes give SHARD_CORRUPT.
 * - Zero-initialise every struct: zero is the default of each field. No struct grows in a later
 *   release.
 * - Pointers are borrowed for the duration of the call, unless the declaration says otherwise.
 * - Every function may be called from several threads at once, and in the child of a fork.
 */
#ifndef SHARD_H
#define SHARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Past these limits, shard_layout_create gives SHARD_LIMIT. */
#define SHARD_MAX_DIMS 32
#define SHARD_MAX_CODECS 16              /* in one list */
#define SHARD_MAX_NESTING 8              /* shards within shards */
#define SHARD_MAX_CHUNK_BYTES 4294967296 /* decoded */
#define SHARD_MAX_INDEX_ENTRIES 16777216 /* chunks in one shard */

/* The release, as "major.minor.patch". */
const char *shard_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum shard_status {
  SHARD_OK = 0,
  SHARD_INVALID = 1,     /* the caller's arguments make no sense */
  SHARD_CORRUPT = 2,     /* the stored bytes are malformed */
  SHARD_UNSUPPORTED = 3, /* well formed, but not implemented, such as a codec */
  SHARD_LIMIT = 4,       /* past one of the limits above */
  SHARD_NO_MEMORY = 5,
  SHARD_IO = 6,         /* a system call failed; see shard_error.os_error */
  SHARD_NO_LIBRARY = 7, /* a library for compression or JSON could not be bound */
  SHARD_CANCELLED = 8,  /* shard_options.cancelled asked to stop */
  SHARD_STALE = 9       /* the array was replaced, or shard_options.guard_path has changed */
} shard_status;

/* Written only on failure. */
typedef struct shard_error {
  shard_status status;
  int os_error;  /* errno, for SHARD_IO */
  size_t object; /* which of the call's objects failed */
  char message[512];
} shard_error;

/* A short constant description of a status. Never NULL. */
const char *shard_status_name(shard_status status);

/* ---- Libraries for compression and JSON -------------------------------------------------------
 * libshard links to none. On first use it takes each from the process's global scope, or else
 * loads the system's shared library. To choose another provider, bind it before that. A library is
 * bound whole or not at all, is tried on a few bytes first, and stays bound: later binds succeed
 * and change nothing. */

typedef enum shard_library {
  SHARD_LIBRARY_ZSTD = 0,    /* libzstd 1.4+ */
  SHARD_LIBRARY_LZ4 = 1,     /* liblz4 1.7+ */
  SHARD_LIBRARY_DEFLATE = 2, /* libdeflate 1.0+, for gzip and zlib */
  SHARD_LIBRARY_JSON = 3     /* json-c 0.14+, only for shard_array */
} shard_library;

typedef void (*shard_function)(void);

/* The names of the functions that libshard needs, ending with NULL. */
const char *const *shard_library_symbols(shard_library library);

/* Binds one function for each of those names, in their order. `provider` is a label, and copied. */
shard_status shard_library_bind(shard_library library, const shard_function *functions,
                                const char *provider, shard_error *error);

/* Binds from a shared object, or from the global scope if `file` is NULL. */
shard_status shard_library_load(shard_library library, const char *file, shard_error *error);

/* The provider and, where the library tells it, the version. NULL while unbound. */
const char *shard_library_provider(shard_library library);

/* ---- Layouts --------------------------------------------------------------------------------- */

typedef enum shard_codec_id {
  SHARD_CODEC_CRC32C = 1,
  SHARD_CODEC_ZSTD = 2,
  SHARD_CODEC_GZIP = 3,
  SHARD_CODEC_ZLIB = 4,
  SHARD_CODEC_LZ4 = 5, /* numcodecs' framing: a 32-bit size, then one block */
  SHARD_CODEC_BLOSC = 6,
  SHARD_CODEC_CUSTOM = 7
} shard_codec_id;

typedef enum shard_blosc_compressor {
  SHARD_BLOSC_BLOSCLZ = 0,
  SHARD_BLOSC_LZ4 = 1,
  SHARD_BLOSC_LZ4HC = 2,
  SHARD_BLOSC_ZLIB = 3,
  SHARD_BLOSC_ZSTD = 4
} shard_blosc_compressor;

typedef enum shard_blosc_shuffle {
  SHARD_SHUFFLE_NONE = 0,
  SHARD_SHUFFLE_BYTE = 1,
  SHARD_SHUFFLE_BIT = 2
} shard_blosc_shuffle;

/* Where a custom codec puts its result. shard_output_append copies the bytes. */
typedef struct shard_output shard_output;
shard_status shard_output_append(shard_output *output, const void *data, size_t size,
                                 shard_error *error);

/* A custom codec, called on any thread. On failure it writes error->message. */
typedef shard_status (*shard_transform)(void *user, bool encode, const void *data, size_t size,
                                        shard_output *output, shard_error *error);

/* One bytes-to-bytes codec. */
typedef struct shard_codec {
  shard_codec_id id;
  int level;     /* as in the codec's Zarr configuration; for LZ4, the acceleration */
  bool checksum; /* zstd */

  shard_blosc_compressor compressor;
  /* With zstd, level 1 and SHARD_SHUFFLE_BYTE, a chunk that is smaller unshuffled is stored so. */
  shard_blosc_shuffle shuffle;
  size_t typesize;  /* 0: the item size */
  size_t blocksize; /* 0: automatic */

  shard_transform transform; /* custom; it and `user` must outlive the layout */
  void *user;
  /* Custom: a larger encoded form is refused as corrupt. Any other, where the decoded size is not
   * fixed: 0, or a size past which that may be at most 64 times the stored size. */
  uint64_t max_size;
} shard_codec;

/* How a box of an array is encoded: as one chunk or, with `inner`, as a shard. Every shape and
 * order refers to the array's own dimensions, whatever transposes precede it. */
typedef struct shard_layout_spec {
  int ndim;
  const int64_t *shape;
  /* The dimensions from slowest to fastest, for a chunk's items or a shard's index entries. NULL
   * is C order. */
  const int *order;
  /* Applied in turn when encoding. On a shard they cover the whole of it, index included, which
   * rules out partial reads and appends. */
  const shard_codec *codecs;
  size_t codec_count;

  /* A chunk */
  size_t item_size;
  size_t swap_size; /* 2, 4 or 8: words of this size are stored big-endian */
  const void *fill; /* item_size bytes as in memory; NULL is zeros */
  bool store_fill;  /* store chunks that hold only the fill value */

  /* A shard */
  const struct shard_layout_spec *inner; /* its shape must divide this one */
  bool index_at_start;
  bool index_big_endian;
  bool index_without_checksum;
} shard_layout_spec;

/* Immutable. Keeps no pointer into the spec. */
typedef struct shard_layout shard_layout;
shard_status shard_layout_create(const shard_layout_spec *spec, shard_layout **layout,
                                 shard_error *error);
void shard_layout_free(shard_layout *layout);

/* ---- Shard indexes --------------------------------------------------------------------------- */

typedef struct shard_range {
  uint64_t offset, size;
} shard_range;

/* Both fields of the entry of a chunk that is not stored. */
#define SHARD_ABSENT 0xFFFFFFFFFFFFFFFF

/* The entries and the encoded bytes of an object's index. Both are 0 if the layout has no index
 * that can be read by itself. */
size_t shard_index_count(const shard_layout *layout);
size_t shard_index_size(const shard_layout *layout);

/* Decodes the `size` index bytes of a shard of `shard_size` bytes into shard_index_count entries.
 * Checks the size, the checksum, and that each chunk lies in the shard and outside the index; the
 * message names the entry. */
shard_status shard_index_decode(const shard_layout *layout, const void *data, size_t size,
                                uint64_t shard_size, shard_range *entries, shard_error *error);

/* Writes shard_index_size bytes, which may be none. */
void shard_index_encode(const shard_layout *layout, const shard_range *entries, void *data);

/* Sorts and merges ranges in place, and returns how many remain. Empty and absent ones are
 * dropped. Neighbours merge if at most `max_gap` bytes lie between them and the result has at most
 * `max_size` bytes (0: any size). A range is never split: each lies wholly in one result. */
size_t shard_ranges_merge(shard_range *ranges, size_t count, uint64_t max_gap, uint64_t max_size);

/* ---- Selections ------------------------------------------------------------------------------ */

/* `count` coordinates along one dimension of the array, and where their items are in a buffer. */
typedef struct shard_axis {
  int64_t start;
  int64_t count;
  int64_t stride;           /* bytes between positions in the buffer; may be 0 or negative */
  int64_t step;             /* coordinate i is start + i * step; 0 means 1 */
  const int64_t *coords;    /* or coords[i]: ascending, and may repeat */
  const int64_t *positions; /* with coords: item i is at position positions[i] instead of i */
} shard_axis;

/* A selection of the array, in the array's coordinates, tied to a buffer that the caller has made
 * large enough. What lies outside an object is ignored, so one view can serve many objects. */
typedef struct shard_view {
  void *data;             /* the item at position 0 of every axis */
  const shard_axis *axes; /* one for each dimension; the selection is their outer product */
  /* Instead, the axes with `coords` select points together, in any order. They have one `count`,
   * and the first of them has the stride and the positions. Any other axes are selected at each
   * point, as the first is in NumPy's a[:, y, x]. */
  bool points;
} shard_view;

/* One stored object and the work to do on it. With neither `path` nor `data`, or if the file does
 * not exist, it holds only the fill value. */
typedef struct shard_object {
  const int64_t *origin; /* the array coordinates of its first item; NULL is zeros */
  const shard_view *views;
  size_t view_count;
  const char *path;
  const void *data; /* or its bytes */
  uint64_t size;

  /* Reading a shard in parts: `index` is its decoded index, and `data` has the `size` bytes at
   * `offset`. Only the chunks found wholly there are read; a size of 0 reads the absent ones. */
  const shard_range *index;
  uint64_t offset;

  /* Reading: the first `pending_count` views are writes that are not stored yet. The others are
   * read as if they were. */
  size_t pending_count;
} shard_object;

/* ---- Reading and writing --------------------------------------------------------------------- */

/* Counters that calls add to, atomically. Requests and bytes are those of files. */
typedef struct shard_stats {
  uint64_t read_requests, bytes_read;
  uint64_t write_requests, bytes_written;
  uint64_t chunks_decoded, chunks_encoded;
} shard_stats;

/* NULL means all defaults. */
typedef struct shard_options {
  /* At most this many, the caller's included. 0: the CPUs that the process may run on, within the
   * CPU quota of its container. */
  int threads;
  shard_stats *stats;
  /* Polled on the calling thread about every 20 ms, also while waiting for a lock. */
  bool (*cancelled)(void *user);
  void *user;

  /* The array's shape. A write that covers all of an object within it does not read the old one.
   * NULL: all of every object is in bounds. */
  const int64_t *array_shape;
  /* Sync data and directories before returning. Without this, a file is synced only before old data
   * is given up for it. */
  bool durable;
  bool rewrite; /* always replace files by rename; never append */
  /* Under each object's lock, check that this file (the array's metadata) has exactly these bytes,
   * so that a writer who missed a resize cannot drop what was appended since. */
  const char *guard_path;
  const void *guard;
  size_t guard_size;
} shard_options;

/* Fills the views from the objects. Only touched chunks are read, and each is decoded once. Takes
 * no lock, and sees one version of each file. Indexes of files are cached for the process, and
 * revalidated on each read. After a failure the buffers' contents are unspecified. */
shard_status shard_read(const shard_layout *layout, const shard_object *objects, size_t count,
                        const shard_options *options, shard_error *error);

/* The merged ranges (see shard_ranges_merge) that a read of one shard needs, given object->index.
 * `ranges` must have room for shard_index_count entries. */
shard_status shard_plan_read(const shard_layout *layout, const shard_object *object,
                             uint64_t max_gap, uint64_t max_size, shard_range *ranges,
                             size_t *count, shard_error *error);

typedef enum shard_outcome {
  SHARD_NOT_DONE = 0, /* the call failed before this object was changed */
  SHARD_UNCHANGED = 1,
  SHARD_DELETED = 2,   /* it holds only the fill value now */
  SHARD_REWRITTEN = 3, /* replaced as a whole */
  SHARD_APPENDED = 4,  /* by one direct write */
  SHARD_CLONED = 5     /* cloned, appended to and renamed */
} shard_outcome;

typedef struct shard_result {
  shard_outcome outcome;
  void *data;    /* the new bytes of a rewritten object without a path; yours to shard_free, */
  uint64_t size; /* also if the call failed on another object */
} shard_result;

void shard_free(void *data);

/* Stores the views in the objects; where they overlap, the later one wins. Chunks that are covered
 * in part are decoded, and untouched ones are not. Chunks of only the fill value are not stored.
 *
 * A file is locked, updated atomically and unlocked: whenever the process fails or dies, it is the
 * old one or the new one. What it replaces is gone from the file when the call returns. It keeps
 * its mode, ACL and extended attributes. Missing directories are made. On a file system without
 * locks, a write of part of an object gives SHARD_IO with ENOLCK, unless the environment has
 * PYSHARD_SINGLE_WRITER=1. Several objects are not updated atomically
 * together. `results` has `count` entries, and may be NULL if every object has a path. */
shard_status shard_write(const shard_layout *layout, const shard_object *objects, size_t count,
                         const shard_options *options, shard_result *results, shard_error *error);

/* Whether shard_write would replace the object without looking at its old bytes. */
shard_status shard_write_covers(const shard_layout *layout, const shard_object *object,
                                const shard_options *options, bool *covers, shard_error *error);

/* ---- Maintenance. These ignore the objects' views. ------------------------------------------- */

/* Rewrites each shard that has unused bytes, as shard_write would. */
shard_status shard_compact(const shard_layout *layout, const shard_object *objects, size_t count,
                           const shard_options *options, shard_result *results, shard_error *error);

/* Decodes everything in an object. Each fault is reported, on the calling thread, with its index
 * entry or with -1 for the object as a whole. Faults do not make the call fail. */
typedef void (*shard_report)(void *user, int64_t entry, const char *message);
shard_status shard_verify(const shard_layout *layout, const shard_object *object,
                          const shard_options *options, shard_report report, void *user,
                          shard_error *error);

/* Rolls a shard whose index is invalid back to the last earlier index that is valid and whose
 * chunks all decode; result->size is then the new size. A shard with a valid index is left
 * unchanged. So is one that has no such earlier index, which gives SHARD_CORRUPT. */
shard_status shard_repair(const shard_layout *layout, const shard_object *object,
                          const shard_options *options, shard_result *result, shard_error *error);

/* ---- Packing: a shard of any size, written piece by piece in bounded memory -------------------
 */

/* Replaces a shard, whose old bytes are never looked at. Chunks must come in the order of their
 * index entries, and those never given are absent. After a failure it can only be freed. One thread
 * at a time may use it. */
typedef struct shard_packer shard_packer;

/* Locks the file until the packer is freed. With a NULL path, the shard is made in memory. The
 * layout must have an index. It, and what the options point to, must outlive the packer. */
shard_status shard_packer_open(const shard_layout *layout, const char *path,
                               const shard_options *options, shard_packer **packer,
                               shard_error *error);

/* Encodes the chunks that the object's views touch. What they leave out of one is the fill value.
 * Only the object's origin and views are used. */
shard_status shard_packer_encode(shard_packer *packer, const shard_object *object,
                                 shard_error *error);

/* A chunk that is encoded already: a whole file, which is absent if it does not exist, or bytes. */
typedef struct shard_piece {
  uint64_t entry;
  const char *path;
  const void *data;
  uint64_t size;
} shard_piece;

/* Copies chunks without decoding them, so only their sizes and frames are checked: a stream
 * that other readers would refuse, such as zlib for gzip, is SHARD_UNSUPPORTED. If a piece is at
 * fault, error->object is its number, and otherwise `count`. */
shard_status shard_packer_copy(shard_packer *packer, const shard_piece *pieces, size_t count,
                               shard_error *error);

/* Publishes the shard atomically, or deletes the old one if there are no chunks. */
shard_status shard_packer_commit(shard_packer *packer, shard_result *result, shard_error *error);

/* Without a commit, the old shard stays as it was. NULL is allowed. */
void shard_packer_free(shard_packer *packer);

/* ---- Downsampling ---------------------------------------------------------------------------- */

typedef enum shard_method {
  SHARD_MEAN = 0,   /* integers exactly, with halves rounded to even; floats in their own type */
  SHARD_MEDIAN = 1, /* the lower one; NaN sorts last */
  SHARD_MODE = 2,   /* the smallest of the most frequent; NaNs are one value, the largest */
  SHARD_MIN = 3,    /* NaN is ignored, so a block of only NaN gives infinity */
  SHARD_MAX = 4,    /* likewise, with minus infinity */
  SHARD_STRIDE = 5  /* the first */
} shard_method;

typedef enum shard_number { SHARD_UNSIGNED = 0, SHARD_SIGNED = 1, SHARD_FLOAT = 2 } shard_number;

/* Two buffers that do not overlap. Strides are in bytes, and items need no alignment. */
typedef struct shard_downsampling {
  shard_method method;
  shard_number number;
  size_t item_size; /* 1, 2, 4 or 8; of floats, 4 or 8 */
  int ndim;
  const int64_t *shape;   /* of the source; the target's is this over the factors, rounded up */
  const int64_t *factors; /* at least 1 */
  const void *source;
  const int64_t *source_strides;
  void *target;
  const int64_t *target_strides;
} shard_downsampling;

/* Makes each item of the target from a block of the source. A block at an edge has fewer items. */
shard_status shard_downsample(const shard_downsampling *job, const shard_options *options,
                              shard_error *error);

/* The same with the box of job->shape at `start` as the source, which whole objects must cover.
 * job->source, its strides and the objects' views are ignored. Each thread reads and reduces one
 * cell of a grid of `piece` at a time: choose a few whole chunks. `start` and `piece` must be
 * multiples of the factors. Different pieces may see different versions of a file. */
shard_status shard_read_downsampled(const shard_layout *layout, const shard_object *objects,
                                    size_t count, const int64_t *start, const int64_t *piece,
                                    const shard_downsampling *job, const shard_options *options,
                                    shard_error *error);

/* ---- Other files, such as metadata ----------------------------------------------------------- */

/* The exclusive lock that shard_write takes on a file, which is also tensorstore's. It holds
 * between threads and processes, and ends with its process. Missing directories are made. Without
 * locks in the file system, it is refused as shard_write is. */
typedef struct shard_lock shard_lock;
shard_status shard_lock_acquire(const char *path, const shard_options *options, shard_lock **lock,
                                shard_error *error);

/* Replaces the locked file atomically, or deletes it if `data` is NULL. The lock stays held. */
shard_status shard_lock_replace(shard_lock *lock, const void *data, size_t size,
                                const shard_options *options, shard_error *error);

/* Releases and frees the lock. NULL is allowed. */
void shard_lock_release(shard_lock *lock);

/* ---- Arrays -----------------------------------------------------------------------------------
 * A Zarr array in a local folder: v2 or v3, sharded or not. Any number of threads and processes, in
 * C or in Python, may read and write one array at once.
 *
 * Items in memory are always in the machine's byte order. Of shard_options, these functions use
 * threads, stats, cancelled, user, durable and rewrite. Messages name the file at fault. */

/* Past these limits, shard_array_open gives SHARD_LIMIT. */
#define SHARD_MAX_METADATA_BYTES 67108864
#define SHARD_MAX_METADATA_DEPTH 128      /* JSON lists and objects within each other */
#define SHARD_MAX_METADATA_VALUES 4194304 /* where an object counts as 8 */

typedef struct shard_array shard_array;

typedef enum shard_mode { SHARD_READ_ONLY = 0, SHARD_READ_WRITE = 1 } shard_mode;

/* Reads the folder's zarr.json, or else its .zarray. On failure `*array` is NULL, and the status is
 * - SHARD_IO with ENOENT if there is neither, and SHARD_INVALID for a group;
 * - SHARD_CORRUPT for malformed metadata, or for the output of a job that has not finished;
 * - SHARD_UNSUPPORTED for strings of variable length, structured types, codecs other than those of
 *   shard_codec_id, extensions, and unknown settings of a codec, a grid or a key encoding. */
shard_status shard_array_open(const char *path, shard_mode mode, shard_array **array,
                              shard_error *error);

/* A new Zarr v3 array. */
typedef struct shard_array_spec {
  int ndim;
  const int64_t *shape; /* for a stream, let the first length be 0 */
  const int64_t *chunks;
  const int64_t *shards; /* multiples of the chunks; NULL gives each chunk a file of its own */
  /* "bool", "int8" to "int64", "uint8" to "uint64", "float16" to "float64", "complex64" or
   * "complex128" */
  const char *data_type;
  const void *fill;          /* one item; NULL is zero */
  const shard_codec *codecs; /* for each chunk; with none, chunks are not compressed */
  size_t codec_count;
  const char *const *dimension_names; /* UTF-8; the list or any name may be NULL */
  const char *attributes;             /* the text of a JSON object, or NULL */
} shard_array_spec;

/* Creates an array and opens it for writing. Missing folders are made, but do not become groups.
 * Nothing is ever replaced: a folder with a Zarr node or any visible file in it gives SHARD_IO with
 * EEXIST. Of several processes that create one array at once, exactly one succeeds. If a job
 * is writing this place or a group above it, this gives EBUSY after a second. Groups above that
 * have consolidated metadata get an entry for the array; if one is read-only, nothing is created.
 */
shard_status shard_array_create(const char *path, const shard_array_spec *spec,
                                const shard_options *options, shard_array **array,
                                shard_error *error);

/* Frees the handle, once its streams are closed and its calls have returned. There is nothing to
 * flush. NULL is allowed. */
void shard_array_close(shard_array *array);

/* Reads keep the decoded chunks that they use only in part, and never serve an outdated one. By
 * default all open arrays share 256 MiB, which is freed when the last is closed. This gives an
 * array a cache of its own, or with 0 none. No other call or stream may be using the array. */
shard_status shard_array_set_cache(shard_array *array, size_t capacity, shard_error *error);

/* These never change. The pointers are valid until the array is closed. */
int shard_array_ndim(const shard_array *array);
const int64_t *shard_array_chunks(const shard_array *array);
const int64_t *shard_array_shards(const shard_array *array); /* NULL if it is not sharded */
/* A name of shard_array_spec.data_type, or NumPy's name for another type: "datetime64[ms]",
 * "timedelta64[10us]", "S7" or "V7" (seven bytes), "U4" (four UTF-32 characters). */
const char *shard_array_data_type(const shard_array *array);
size_t shard_array_item_size(const shard_array *array);
const void *shard_array_fill(const shard_array *array);

/* Copies the shape into `shape`, which has room for shard_array_ndim lengths. It is the shape as
 * last seen: by shard_array_refresh, or by a read or write that noticed a change. */
void shard_array_shape(const shard_array *array, int64_t *shape);

/* Looks at the metadata again, to see what others have appended. Here and below, SHARD_STALE means
 * that the array was deleted, or replaced by one that is stored in another way: open it again. */
shard_status shard_array_refresh(shard_array *array, shard_error *error);

/* The attributes as they are now, as the text of a JSON object. It is yours to shard_free. */
shard_status shard_array_attributes(shard_array *array, char **text, shard_error *error);

/* Reads the box of `count` items from `start` (NULL is zeros) into `data`, in C order. The box must
 * lie within the shape, which is refreshed if it does not, and `size` must be exactly its bytes.
 * If the array is replaced meanwhile, this gives the old values, the new ones or SHARD_STALE.
 * Otherwise as shard_read. */
shard_status shard_array_read(shard_array *array, const int64_t *start, const int64_t *count,
                              void *data, size_t size, const shard_options *options,
                              shard_error *error);

/* Writes such a box. As with shard_write, each file changes atomically, and writers of different
 * items never undo each other's work. */
shard_status shard_array_write(shard_array *array, const int64_t *start, const int64_t *count,
                               const void *data, size_t size, const shard_options *options,
                               shard_error *error);

/* ---- Streams ----------------------------------------------------------------------------------
 * A stream fills an array in C order, frame by frame, and grows its first axis as needed. A frame
 * is the last two axes: a row if there are only two, and an item if there is only one. A layer is
 * the fewest frames in a row that fill whole chunks.
 *
 * The stream has buffers for two layers. While you fill one, a background thread stores the other
 * and syncs it, and then publishes the new shape, also in the consolidated metadata of the groups
 * above. So readers never see a frame that is not stored, and after a kill or a power cut the array
 * is valid and holds the layers that its shape shows. If a program that takes no locks resizes,
 * moves or replaces the array, the stream fails with SHARD_STALE.
 *
 * One thread at a time may use a stream, and only in the process that opened it. */

typedef struct shard_stream shard_stream;

#define SHARD_AT_END -1

/* Starts at index `start` of the first axis, which is at most its length, or SHARD_AT_END. Waits
 * for an append or resize that is under way. If the array has an open stream, in any process, or a
 * job is writing it or a group above it, this gives SHARD_IO with EBUSY after a second. The array
 * and options->stats must outlive the stream, and options->cancelled is polled only during this
 * call. */
shard_status shard_stream_open(shard_array *array, int64_t start, const shard_options *options,
                               shard_stream **stream, shard_error *error);

/* Copies `size` bytes, which must be whole frames. Waits only while both buffers are full. Once
 * storing has failed, this and every later call report that failure. */
shard_status shard_stream_write(shard_stream *stream, const void *frames, size_t size,
                                shard_error *error);

/* Returns when every frame so far is stored and visible. Frames that are still missing within the
 * last index of the first axis keep their values, or read as the fill value if that index is new.
 * Chunks that a flush stores in part are encoded again later. */
shard_status shard_stream_flush(shard_stream *stream, shard_error *error);

/* Flushes, and frees the stream even if that fails. NULL is allowed. */
shard_status shard_stream_close(shard_stream *stream, shard_error *error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
