/* What the kernels ask of the operating system. */
#ifndef INTEROP_SYSTEM_H
#define INTEROP_SYSTEM_H

#include <stdint.h>

int usable_cores(void);
/* What OMP_NUM_THREADS allows, or 0 if it sets no limit. */
long thread_limit(void);
/* Says that its present value of 1 is not the user's. It counts again once it is set again. */
void ignore_thread_limit(void);
/* Every processor with AVX2 has F16C too. */
int has_avx2(void);
void yield_thread(void);
int64_t nanoseconds(void);

#endif
