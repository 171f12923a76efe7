/* Selects the kernels that this CPU can run. */
#include "engine/tokenizer.h"

extern const Kernel kernel_portable, kernel_avx2, kernel_avx512, kernel_neon;

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all_bits(unsigned bits, unsigned required) { return (bits & required) == required; }

static const Kernel **add_vector_kernels(const Kernel **kernels) {
    unsigned eax, ebx, ecx, edx, xcr0;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has_all_bits(ecx, bit_OSXSAVE | bit_AVX | bit_AES | bit_POPCNT))
        return kernels;
    __cpuid(0x80000001, eax, ebx, ecx, edx);
    if (!has_all_bits(ecx, bit_LZCNT)) return kernels;
    __asm__("xgetbv" : "=a"(xcr0), "=d"(edx) : "c"(0));
    const unsigned ymm_state_mask = 0x06, zmm_state_mask = 0xE6;
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || !has_all_bits(xcr0, ymm_state_mask) ||
        !has_all_bits(ebx, bit_AVX2 | bit_BMI | bit_BMI2))
        return kernels;
    if (has_all_bits(xcr0, zmm_state_mask) && has_all_bits(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512VL) &&
        has_all_bits(ecx, bit_AVX512VBMI | bit_AVX512VBMI2))
        *kernels++ = &kernel_avx512;
    *kernels++ = &kernel_avx2;
    return kernels;
}
#elif defined(__aarch64__)
static const Kernel **add_vector_kernels(const Kernel **kernels) {
    *kernels++ = &kernel_neon;
    return kernels;
}
#else
static const Kernel **add_vector_kernels(const Kernel **kernels) { return kernels; }
#endif

void list_kernels(const Kernel *kernels[MAX_KERNELS]) {
    const Kernel **rest = add_vector_kernels(kernels);
    rest[0] = &kernel_portable;
    rest[1] = NULL;
}

const Kernel *find_kernel(const char *name) {
    const Kernel *kernels[MAX_KERNELS], **kernel = kernels;
    list_kernels(kernels);
    while (*kernel && name && *name && strcmp((*kernel)->name, name)) kernel++;
    return *kernel;
}
