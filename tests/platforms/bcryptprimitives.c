/* Rust's standard library, and so `tokenizers`, needs this Windows 10 function, which Wine 8.0 lacks. */
#include <windows.h>

BOOLEAN NTAPI SystemFunction036(void *buffer, ULONG bytes); /* RtlGenRandom */

__declspec(dllexport) BOOL WINAPI ProcessPrng(void *buffer, SIZE_T bytes) {
    return SystemFunction036(buffer, (ULONG)bytes);
}
