// The calling convention of C kernels for graphops. A kernel is
//
//   const char *tanh_kernel(const go_call *call);
//
// It fills every output, and returns NULL, or a message that outlives the call.
#ifndef GRAPHOPS_H
#define GRAPHOPS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

// Return this for a call that the kernel does not cover. A check counts it as a skip.
#define GO_DECLINE(reason) "declined: " reason

typedef enum {
  GO_BOOL, GO_UINT8, GO_INT8, GO_INT16, GO_INT32, GO_INT64,
  GO_FLOAT16, GO_BFLOAT16, GO_FLOAT32, GO_FLOAT64,
  GO_UINT32, GO_UINT64, GO_FLOAT8_E4M3FN, GO_FLOAT8_E5M2
} go_dtype;

typedef struct {
  const char *slot;
  void *data;  // aligned to one element; a device address if the place has its own memory
  int32_t dtype, rank;
  int64_t size;  // in elements, and may be 0
  const int64_t *shape;
  const int64_t *strides;  // in elements; dense and row-major unless registered as strided
} go_tensor;

// A scalar has a count of 1, None has 0, and a list has its length. Each number is given both
// ways. A bool is 0 or 1, a dtype is a go_dtype, and a string is in `text`.
typedef struct {
  const char *name;
  int64_t count;
  const int64_t *ints;
  const double *floats;
  const char *text;
} go_attr;

// Each list ends with an entry whose name is NULL. The members of a list slot are adjacent.
typedef struct {
  const go_tensor *inputs, *outputs;
  const go_attr *attrs;
} go_call;

// The first tensor in a slot, or NULL if an optional slot is absent.
static inline const go_tensor *go_find(const go_tensor *tensors, const char *slot) {
  for (; tensors->slot; tensors++)
    if (strcmp(tensors->slot, slot) == 0) return tensors;
  return NULL;
}

// The number of tensors in a list slot.
static inline int64_t go_count(const go_tensor *tensors, const char *slot) {
  int64_t count = 0;
  for (; tensors->slot; tensors++) count += strcmp(tensors->slot, slot) == 0;
  return count;
}

static inline const go_attr *go_attribute(const go_call *call, const char *name) {
  for (const go_attr *attr = call->attrs; attr->name; attr++)
    if (strcmp(attr->name, name) == 0) return attr;
  return NULL;
}

#endif
