/* Whether this CPU has the instructions that this build uses. It is the one function that runs on any CPU. */

#ifdef __aarch64__
#ifdef __APPLE__
#include <sys/sysctl.h>

static int has(const char *feature) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(feature, &value, &size, NULL, 0) == 0 && value;
}
#define HAS_DOTPROD has("hw.optional.arm.FEAT_DotProd")
#define HAS_I8MM has("hw.optional.arm.FEAT_I8MM")
#else
#include <asm/hwcap.h>
#include <sys/auxv.h>

#define HAS_DOTPROD ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
#define HAS_I8MM ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0)
#endif

int supported(void) {
    return HAS_DOTPROD
#ifdef __ARM_FEATURE_MATMUL_INT8
        && HAS_I8MM
#endif
        ;
}
#else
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
#endif
