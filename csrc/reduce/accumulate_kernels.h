/* Included once for each instruction set, with VARIANT and TARGET defined. */
#define ITEM uint8_t
#include "reduce/accumulate_items.h"
#define ITEM uint16_t
#include "reduce/accumulate_items.h"
#define ITEM uint32_t
#include "reduce/accumulate_items.h"
#define ITEM uint64_t
#include "reduce/accumulate_items.h"
#define ITEM int8_t
#include "reduce/accumulate_items.h"
#define ITEM int16_t
#include "reduce/accumulate_items.h"
#define ITEM int32_t
#include "reduce/accumulate_items.h"
#define ITEM int64_t
#include "reduce/accumulate_items.h"
#define ITEM float
#define FLOAT_BITS uint32_t
#include "reduce/accumulate_items.h"
#define ITEM double
#define FLOAT_BITS uint64_t
#include "reduce/accumulate_items.h"

#define OF(type) JOIN(accumulate, VARIANT, type)
static const accumulator JOIN(accumulators, VARIANT, all)[3][4] = {
    [SHARD_UNSIGNED] = {OF(uint8_t), OF(uint16_t), OF(uint32_t), OF(uint64_t)},
    [SHARD_SIGNED] = {OF(int8_t), OF(int16_t), OF(int32_t), OF(int64_t)},
    [SHARD_FLOAT] = {NULL, NULL, OF(float), OF(double)}};

#undef OF
#undef VARIANT
#undef TARGET
