#include "util/dma.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <pthread.h>
#if defined(__SSE2__)
#include <emmintrin.h>
#endif

dma_copy_fn *dma_memcpy = memcpy;

static void find_memcpy(void)
{
	/* When we are instrumented ourselves, the sanitizer sees everything and should check it. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
	void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
	void *found = libc ? dlsym(libc, "memcpy") : NULL;

	if (found)
		*(void **)&dma_memcpy = found;
#endif
}

void dma_init(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_memcpy);
}

void *dma_copy_past_cache(void *to, const void *from, size_t length)
{
	size_t done = 0;

#if defined(__SSE2__)
	done = -(uintptr_t)to % CACHE_LINE;
	if (done > length)
		done = length;
	dma_memcpy(to, from, done);
	for (size_t end = length - (length - done) % CACHE_LINE; done < end;
	     done += sizeof(__m128i))
		_mm_stream_si128((void *)((char *)to + done),
		                 _mm_loadu_si128((const void *)((const char *)from + done)));
	/* A release store does not order these. */
	_mm_sfence();
#endif
	dma_memcpy((char *)to + done, (const char *)from + done, length - done);
	return to;
}
