/*
 * The functions with which the device copies to and from the program's memory.
 *
 * They use libc's own memcpy(), found by dlsym(). A sanitizer in the program intercepts the usual
 * one, and would report races that an adapter could never cause.
 */
#include "pin/dma.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <pthread.h>
#if defined(__SSE2__)
#include <immintrin.h>
#endif

dma_copy_fn *dma_memcpy = memcpy;
dma_copy_fn *dma_copy_large = memcpy;

#if defined(__SSE2__)
/*
 * Copies four parts of the buffer in turn. A processor prefetches only within a page, so this keeps
 * four prefetch streams going.
 */
__attribute__((target("avx2"))) static void *copy_interleaved(void *to, const void *from,
                                                              size_t length)
{
	const size_t streams = 4;
	const size_t ahead = 256;
	size_t part = length / streams / CACHE_LINE * CACHE_LINE;
	size_t whole = streams * part;

	for (size_t done = 0; done < part; done += CACHE_LINE) {
		for (size_t at = done; at < whole; at += part) {
			const __m256i_u *source = (const void *)((const char *)from + at);
			__m256i_u *target = (void *)((char *)to + at);

			__builtin_prefetch((const char *)source + ahead);
			target[0] = source[0];
			target[1] = source[1];
		}
	}
	dma_memcpy((char *)to + whole, (const char *)from + whole, length - whole);
	return to;
}
#endif

static void choose_copies(void)
{
	/* When we are instrumented ourselves, the sanitizer sees everything and should check it. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
	void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
	void *found = libc ? dlsym(libc, "memcpy") : NULL;

	if (found)
		*(void **)&dma_memcpy = found;
#endif
	dma_copy_large = dma_memcpy;
#if defined(__SSE2__)
	if (__builtin_cpu_supports("avx2"))
		dma_copy_large = copy_interleaved;
#endif
}

void dma_init(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, choose_copies);
}

void *dma_copy_past_cache(void *to, const void *from, size_t length)
{
	size_t done = 0;

#if defined(__SSE2__)
	/* The bytes up to the next cache line are copied the ordinary way. */
	done = -(uintptr_t)to % CACHE_LINE;
	if (done > length)
		done = length;
	dma_memcpy(to, from, done);
	for (size_t end = length - (length - done) % CACHE_LINE; done < end;
	     done += sizeof(__m128i))
		_mm_stream_si128((void *)((char *)to + done),
		                 _mm_loadu_si128((const void *)((const char *)from + done)));
	/* Non-temporal stores need this fence, since a later release store does not order them. */
	_mm_sfence();
#endif
	dma_memcpy((char *)to + done, (const char *)from + done, length - done);
	return to;
}
