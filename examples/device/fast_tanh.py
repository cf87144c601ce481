"""A float32 tanh for the toy device, in blocks of eight. docs/devices.md finds its bug."""

import graphops as go

SOURCE = """
#include <graphops.h>
#include <math.h>

const char *tanh_kernel(const go_call *call) {
  const go_tensor *X = go_find(call->inputs, "X");
  const float *x = X->data;
  float *y = go_find(call->outputs, "Out")->data;
  int64_t width = X->rank ? X->shape[X->rank - 1] : 1;
  for (int64_t row = 0; row < X->size; row += width) {
    int64_t i = 0;
    for (; i + 8 <= width; i += 8)
      for (int lane = 0; lane < 8; lane++) y[row + i + lane] = tanhf(x[row + i + lane]);
    for (; i < width; i++) y[row + i] = tanhf(x[i]);
  }
  return NULL;
}
"""

go.CustomPlace("toy").c_kernel("tanh", ["float32"], source=SOURCE)
