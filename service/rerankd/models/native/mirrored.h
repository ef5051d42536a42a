/* For a struct that Python declares again with ctypes. */
#pragma once
#include <stddef.h>

/* Exports the size for library.check_mirrors. It is weak because several files may include the struct's header. */
#define MIRRORED(type) __attribute__((weak)) const size_t sizeof_##type = sizeof(type)
