// Plain kernels for bfloat16, float32 and float64. All of them compute in double.
#include <graphops.h>
#include <math.h>

static double load(const go_tensor *x, int64_t i) {
  if (x->dtype == GO_FLOAT64) return ((const double *)x->data)[i];
  if (x->dtype == GO_FLOAT32) return ((const float *)x->data)[i];
  uint32_t bits = (uint32_t)((const uint16_t *)x->data)[i] << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint16_t to_bfloat16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  // To nearest, ties to even. The carry could turn a NaN into a number.
  return isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

static void store(const go_tensor *y, int64_t i, double value) {
  if (y->dtype == GO_FLOAT64) ((double *)y->data)[i] = value;
  else if (y->dtype == GO_FLOAT32) ((float *)y->data)[i] = value;
  else ((uint16_t *)y->data)[i] = to_bfloat16(value);
}

#define INPUT(slot) go_find(call->inputs, slot)
#define OUTPUT(slot) go_find(call->outputs, slot)

// The forward and the gradient kernel of y = f(x), where g is the gradient of y.
#define ELEMENTWISE(op, forward, gradient)                                          \
  const char *op##_kernel(const go_call *call) {                                    \
    const go_tensor *X = INPUT("X"), *Out = OUTPUT("Out");                          \
    for (int64_t i = 0; i < X->size; i++) {                                         \
      double x = load(X, i);                                                        \
      store(Out, i, forward);                                                       \
    }                                                                               \
    return NULL;                                                                    \
  }                                                                                 \
  const char *op##_grad_kernel(const go_call *call) {                               \
    const go_tensor *Out = INPUT("Out"), *G = INPUT("Out@GRAD");                    \
    const go_tensor *X_grad = OUTPUT("X@GRAD");                                     \
    for (int64_t i = 0; i < Out->size; i++) {                                       \
      double y = load(Out, i), g = load(G, i);                                      \
      store(X_grad, i, gradient);                                                   \
    }                                                                               \
    return NULL;                                                                    \
  }

ELEMENTWISE(relu, x < 0 ? 0 : x, y > 0 ? g : 0)
ELEMENTWISE(tanh, tanh(x), g * (1 - y * y))
ELEMENTWISE(sigmoid, x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)), g * y * (1 - y))
ELEMENTWISE(exp, exp(x), g * y)

// The lines of a tensor along one axis: each has `length` elements, `step` apart.
typedef struct {
  int64_t count, length, step;
} lines;

static lines lines_of(const go_tensor *x, const go_call *call) {
  if (x->rank == 0 || x->size == 0) return (lines){x->size, 1, 1};
  int64_t axis = (go_attribute(call, "axis")->ints[0] + x->rank) % x->rank;
  return (lines){x->size / x->shape[axis], x->shape[axis], x->strides[axis]};
}

static int64_t at(lines all, int64_t line, int64_t i) {
  return (line / all.step * all.length + i) * all.step + line % all.step;
}

const char *softmax_kernel(const go_call *call) {
  const go_tensor *X = INPUT("X"), *Out = OUTPUT("Out");
  lines all = lines_of(X, call);
  for (int64_t line = 0; line < all.count; line++) {
    double top = -INFINITY, total = 0;
    for (int64_t i = 0; i < all.length; i++) top = fmax(top, load(X, at(all, line, i)));
    for (int64_t i = 0; i < all.length; i++) total += exp(load(X, at(all, line, i)) - top);
    for (int64_t i = 0; i < all.length; i++)
      store(Out, at(all, line, i), exp(load(X, at(all, line, i)) - top) / total);
  }
  return NULL;
}

const char *softmax_grad_kernel(const go_call *call) {
  const go_tensor *Out = INPUT("Out"), *G = INPUT("Out@GRAD"), *X_grad = OUTPUT("X@GRAD");
  lines all = lines_of(Out, call);
  for (int64_t line = 0; line < all.count; line++) {
    double dot = 0;
    for (int64_t i = 0; i < all.length; i++)
      dot += load(Out, at(all, line, i)) * load(G, at(all, line, i));
    for (int64_t i = 0; i < all.length; i++) {
      int64_t k = at(all, line, i);
      store(X_grad, k, load(Out, k) * (load(G, k) - dot));
    }
  }
  return NULL;
}

static const char *fill(const go_tensor *y, double value) {
  for (int64_t i = 0; i < y->size; i++) store(y, i, value);
  return NULL;
}

const char *mean_kernel(const go_call *call) {
  const go_tensor *X = INPUT("X");
  long double total = 0;
  for (int64_t i = 0; i < X->size; i++) total += load(X, i);
  return fill(OUTPUT("Out"), total / X->size);
}

const char *mean_grad_kernel(const go_call *call) {
  return fill(OUTPUT("X@GRAD"), load(INPUT("Out@GRAD"), 0) / INPUT("X")->size);
}

const char *fill_any_like_kernel(const go_call *call) {
  const go_tensor *Out = OUTPUT("Out");
  if (Out->dtype < GO_BFLOAT16) return GO_DECLINE("the device has no such dtype");
  return fill(Out, go_attribute(call, "value")->floats[0]);
}
