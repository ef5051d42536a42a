/* Whether this CPU has the instructions that this build uses. It is the one function that runs on any CPU. */

__attribute__((target("arch=x86-64"))) int supported(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")
#ifdef __AVX512F__
        && __builtin_cpu_supports("avx512bw")
#endif
#ifdef __AVX512VNNI__
        && __builtin_cpu_supports("avx512vnni")
#endif
        ;
}
