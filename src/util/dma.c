#include "util/dma.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <pthread.h>

void *(*dma_memcpy)(void *to, const void *from, size_t length) = memcpy;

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
