/* `setjmp` and `longjmp` that leave the signal mask alone. On macOS the standard pair saves it, with a system call. */
#pragma once
#include <setjmp.h>

#ifdef _WIN32
#define SET_JUMP setjmp
#define LONG_JUMP longjmp
#else
#define SET_JUMP _setjmp
#define LONG_JUMP _longjmp
#endif
