/* Embeds the reference's recorded results, for self_check.c. */
#ifdef __APPLE__
    .const
    .private_extern _recorded_cases
    .private_extern _recorded_cases_end
#define recorded_cases _recorded_cases
#define recorded_cases_end _recorded_cases_end
#elif defined(_WIN32)
    .section .rdata, "dr"
#else
    .section .note.GNU-stack, "", %progbits
    .section .rodata.recorded_cases, "a", %progbits
    .hidden recorded_cases, recorded_cases_end
#endif
    .globl recorded_cases
    .globl recorded_cases_end
    .balign 4
recorded_cases:
    .incbin "cases.bin"
recorded_cases_end:
    .long 0
