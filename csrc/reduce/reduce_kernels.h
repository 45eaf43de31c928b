/* Included once for each instruction set, with VARIANT and TARGET defined. */
#define BITS 8
#define ITEM uint8_t
#define SUM uint16_t
#define TALLY uint16_t
#include "reduce/reduce_items.h"

#define BITS 16
#define ITEM uint16_t
#define SUM uint32_t
#define TALLY uint16_t
#include "reduce/reduce_items.h"

#define BITS 32
#define ITEM uint32_t
#define SUM uint64_t
#define TALLY uint32_t
#define REAL float
#include "reduce/reduce_items.h"

#define BITS 64
#define ITEM uint64_t
#define SUM wide_sum
#define TALLY uint64_t
#define REAL double
#include "reduce/reduce_items.h"

static const reducer JOIN(reducers, VARIANT, all)[] = {
    JOIN(reduce, VARIANT, 8), JOIN(reduce, VARIANT, 16), JOIN(reduce, VARIANT, 32),
    JOIN(reduce, VARIANT, 64)};

#undef VARIANT
#undef TARGET
