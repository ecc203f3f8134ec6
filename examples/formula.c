/* Build a formula as a tree, have formula.rly evaluate it, and handle an error.
 *
 *     batonvm compile examples/formula.rly -o formula.so
 *     cc examples/formula.c -I. formula.so -Wl,-rpath,. -o formula && ./formula
 */

#include <stdio.h>
#include <stdlib.h>

#include "formula.h"

static batonvm_status status;

static formula_value *checked(formula_value *value) {
    if (!value) {
        fprintf(stderr, "%s\n", status.message);
        exit(1);
    }
    return value;
}

static formula_value *floats(float *data, int rank, int64_t *shape) {
    DLTensor tensor = {.data = data, .device = {kDLCPU, 0}, .ndim = rank, .dtype = {kDLFloat, 32, 1}, .shape = shape};
    return checked(formula_tensor(&tensor, &status));
}

/* The new node holds its fields, so we can let go of them. */
static formula_value *node(const char *constructor, int count, formula_value *first, formula_value *second) {
    formula_value *fields[] = {first, second};
    formula_value *made = checked(formula_construct(constructor, fields, count, &status));
    formula_release(first);
    formula_release(second);
    return made;
}

static void print_field(const char *label, const formula_value *tuple, int index) {
    formula_value *field = checked(formula_field(tuple, index, &status));
    DLTensor view;
    if (formula_view(field, &view, &status)) {
        printf("%s:", label);
        for (int64_t at = 0; at < view.shape[0]; at++) printf(" %g", ((const float *)view.data)[at]);
        printf("\n");
    }
    formula_release(field);
}

int main(void) {
    float one = 1, points[] = {1, 2, 3};
    formula_value *sum = node("Plus", 2, node("X", 0, NULL, NULL), node("Number", 1, floats(&one, 0, NULL), NULL));
    formula_value *tree = node("Times", 2, sum, node("X", 0, NULL, NULL));

    formula_value *vector = floats(points, 1, (int64_t[]){3});
    formula_value *result = checked(formula_call("main", (formula_value *[]){tree, vector}, 2, &status));
    print_field("values", result, 0);
    print_field("slopes", result, 1);

    formula_value *matrix = floats(points, 2, (int64_t[]){3, 1});
    if (!formula_call("main", (formula_value *[]){tree, matrix}, 2, &status))
        printf("refused at line %d: %s\n", status.line, status.message);

    formula_release(matrix);
    formula_release(result);
    formula_release(vector);
    formula_release(tree);
    return 0;
}
