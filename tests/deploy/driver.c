/* Call @main of the library "model" on the values in stdin, `argv[1]` times, and write the last result to stdout.
 *
 * A value is written after its fields, as words: -1, a dtype's code and bits, a rank, the sizes and then the data for
 * a tensor; the number of fields, the length of its name and then the name for any other.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model.h"

static batonvm_status status;
static model_value *stack[4096];

static model_value *checked(model_value *value) {
    if (!value) exit(fprintf(stderr, "%d %d %s\n", status.code, status.line, status.message) ? 3 : 4);
    return value;
}

static void *bytes(int64_t count) {
    char *block = calloc(count + 1, 1);
    if (count && !fread(block, count, 1, stdin)) abort();
    return block;
}

static int64_t word(void) {
    int64_t value;
    return fread(&value, 8, 1, stdin) ? value : -2;
}

static int64_t size_of(const DLTensor *tensor) {
    int64_t size = tensor->dtype.bits / 8;
    for (int axis = 0; axis < tensor->ndim; axis++) size *= tensor->shape[axis];
    return size;
}

static model_value *read_tensor(void) {
    DLTensor tensor = {.device = {kDLCPU, 0}, .dtype.lanes = 1};
    tensor.dtype.code = word(), tensor.dtype.bits = word(), tensor.ndim = word();
    tensor.shape = bytes(8 * tensor.ndim);
    tensor.data = bytes(size_of(&tensor));
    model_value *value = checked(model_tensor(&tensor, &status));
    free(tensor.shape), free(tensor.data);
    return value;
}

static void write_value(const model_value *value) {
    const char *name = model_constructor(value);
    DLTensor view;
    for (int at = 0; at < model_field_count(value); at++) {
        model_value *field = checked(model_field(value, at, &status));
        write_value(field);
        model_release(field);
    }
    if (name) {
        fwrite((int64_t[]){model_field_count(value), strlen(name)}, 8, 2, stdout);
        fputs(name, stdout);
    } else if (model_view(value, &view, &status)) {
        fwrite((int64_t[]){-1, view.dtype.code, view.dtype.bits, view.ndim}, 8, 4, stdout);
        for (int axis = 0; axis < view.ndim; axis++) fwrite(view.shape + axis, 8, 1, stdout);
        fwrite(view.data, size_of(&view), 1, stdout);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

/* On Linux. What `getrusage` gives would include the process that started this one. */
static void print_peak(void) {
    FILE *file = fopen("/proc/self/status", "r");
    for (char line[256]; file && fgets(line, sizeof line, file);)
        if (!strncmp(line, "VmHWM", 5)) fputs(line, stderr);
    if (file) fclose(file);
}

int main(int argc, char **argv) {
    int depth = 0;
    for (int64_t count; (count = word()) != -2;) {
        if (count < 0) {
            stack[depth++] = read_tensor();
            continue;
        }
        char *name = bytes(word());
        model_value *whole = checked(model_construct(name, stack + depth - count, count, &status));
        while (count--) model_release(stack[--depth]);
        stack[depth++] = whole;
        free(name);
    }
    model_value *result = NULL;
    double best = 1e9;
    for (int left = argc > 1 ? atoi(argv[1]) : 1; left; left--) {
        model_release(result);
        double start = now();
        result = model_call("main", stack, depth, &status);
        if (now() - start < best) best = now() - start;
    }
    while (depth) model_release(stack[--depth]);
    write_value(checked(result));
    model_release(result);
    print_peak();
    fprintf(stderr, "%.9f\n", best);
    return 0;
}
