/* A library that batonvm made for $target.
 *
$contents
 *
 * A value is a tensor, a tuple or a data value. It never changes, unless a function overwrites it with
 * R.call_tir_inplace. Each function here that gives a value gives one of your own, which you release once. None takes
 * over a value that you pass. A value belongs to the library that made it.
 *
 * Any number of threads may call these functions at once, with the same values too. Each needs its own status.
 */

#ifndef BATONVM_LIBRARY_$p
#define BATONVM_LIBRARY_$p

#include <stddef.h>
#include <stdint.h>

#if defined(__has_include) && !defined(DLPACK_DLPACK_H_)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

/* As much of DLPack as is needed here. If you have dlpack.h in another place, include it first. */
#if !defined(DLPACK_DLPACK_H_) && !defined(BATONVM_DLPACK)
#define BATONVM_DLPACK
enum { kDLCPU = 1 };
enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 };
typedef struct { int32_t device_type, device_id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType; /* a bool has 8 bits, and lanes is 1 */
typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides; /* in elements, or NULL for rows that follow one another */
    uint64_t byte_offset;
} DLTensor;
#endif

#ifndef BATONVM_STATUS
#define BATONVM_STATUS
enum {
    BATONVM_OK,
    BATONVM_BAD_ARGUMENT, /* the program has not run */
    BATONVM_FAILED,       /* it has met a fault, such as an index out of range */
    BATONVM_EXHAUSTED,    /* there is too little memory or stack */
    BATONVM_UNSUPPORTED   /* this CPU lacks instructions that the library uses, or BATONVM_THREADS is wrong */
};

/* A function that fails gives NULL or 0, and says why here. The library stays usable. You may pass NULL for a status. */
typedef struct {
    int32_t code;
    int32_t line;       /* in the program's source, from 1. It is 0 if the fault has none */
    char message[$message_bytes]; /* UTF-8. It starts with the file, the line and the column, if there are any */
} batonvm_status;
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ${p}_value ${p}_value;

/* Whether the library can run here. Every function with a status checks that too. */
int ${p}_check(batonvm_status *status);

/* Call a function by its name, without the @. */
${p}_value *${p}_call(const char *function, ${p}_value *const *args, int count, batonvm_status *status);

/* A copy of a tensor, which may have any strides. A number is a tensor of rank 0. */
${p}_value *${p}_tensor(const DLTensor *tensor, batonvm_status *status);

/* The same without the copy, if the elements lie in one piece. They must stay as they are until you release the value.
 * A result or a data value that holds the tensor has a copy. */
${p}_value *${p}_borrow(const DLTensor *tensor, batonvm_status *status);

/* Describe a tensor. Its elements lie in one piece, are for reading only, and last as long as the value. */
int ${p}_view(const ${p}_value *value, DLTensor *view, batonvm_status *status);

/* A data value. Where two types have a constructor of one name, write "Type.Name". In Relax, "Shape" makes a shape of
 * int64 numbers, and "Prim" a primitive value of one number. */
${p}_value *${p}_construct(const char *constructor, ${p}_value *const *fields, int count, batonvm_status *status);

${p}_value *${p}_tuple(${p}_value *const *fields, int count, batonvm_status *status);

/* The name of a value's constructor. It is "" for a tuple, and NULL for a tensor. */
const char *${p}_constructor(const ${p}_value *value);

int ${p}_field_count(const ${p}_value *value);

/* A field of a tuple or of a data value, counting from 0. It may outlive the whole. */
${p}_value *${p}_field(const ${p}_value *value, int index, batonvm_status *status);

/* NULL is allowed. */
void ${p}_release(${p}_value *value);

/* A call fails if its heap needs more than this, or its stack half as much. At first it is 3/4 of the machine's. */
void ${p}_limit_memory(size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
