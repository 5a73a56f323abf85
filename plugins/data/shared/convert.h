/* From numbers as files hold them to the dtype that the model takes. */
#ifndef DATA_CONVERT_H
#define DATA_CONVERT_H

#include <snug/base.h>

typedef struct number_format {
    char kind; /* as in NumPy: 'b' boolean, 'i' signed, 'u' unsigned, 'f' floating-point */
    int32_t bytes;
    bool big_endian;
} number_format;

#define HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
#define NATIVE_FORMAT(kind, type) ((number_format){(kind), sizeof(type), HOST_IS_BIG_ENDIAN})

/* The narrowest dtype that suits the format. */
snug_dtype format_dtype(number_format format);
/* Whether bytes in this format are already those of the dtype. */
bool format_is_dtype(number_format format, snug_dtype dtype);
/* Up to 8 bytes, which need not be aligned. */
uint64_t load_unsigned(const void *bytes, int32_t count, bool big_endian);
double load_number(number_format format, const void *source);

/* Each returns false if the dtype cannot hold the value. */
bool store_real(snug_dtype dtype, void *data, int64_t index, double value);
bool store_integer(snug_dtype dtype, void *data, int64_t index, int64_t value);

/* Multiplies by `scale` and writes from element `first` of `data`. Returns how many were written, which is less
 * than `count` if the dtype cannot hold the next. */
int64_t convert_numbers(number_format format, const void *source, int64_t count, double scale, snug_dtype dtype,
                        void *data, int64_t first);

#endif
