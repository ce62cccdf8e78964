/*
 * Keeps the pages of a registered region that lies on a thread's stack, when that thread ends.
 * glibc discards them with a system call that no hook sees.
 */
#include "pin/thread_stack.h"

#include <limits.h>
#include <pthread.h>

#include "os/mapping.h"
#include "pin/change.h"

static pthread_key_t key;
static bool has_key;

/*
 * glibc drops the stack below the thread's last frames at once, so those pages are copied. It keeps
 * the rest for a later thread, and may unmap that at any time.
 */
static void on_thread_end(void *unused)
{
	struct mapping_change change = { .function = "pthread_exit" };
	pthread_attr_t attributes;
	size_t guard_size;
	size_t size;
	void *bottom;

	if (!pins_exist() || gettid() == getpid() ||
	    pthread_getattr_np(pthread_self(), &attributes))
		return;
	pthread_attr_getguardsize(&attributes, &guard_size);
	pthread_attr_getstack(&attributes, &bottom, &size);
	pthread_attr_destroy(&attributes);
	/* A stack that the program supplied has no guard, and stays the program's. */
	if (!guard_size)
		return;

	uintptr_t kept = max_u64(page_floor((uintptr_t)__builtin_frame_address(0)) -
	                                 (uintptr_t)PTHREAD_STACK_MIN,
	                         (uintptr_t)bottom);

	pins_before_destroy(&change, (struct range){ (uintptr_t)bottom, kept });
	pins_mark_unstable(&change, (struct range){ kept, (uintptr_t)bottom + size });
	pins_after_change(&change, true, 0);
}

static void create_key(void)
{
	has_key = pthread_key_create(&key, on_thread_end) == 0;
}

void thread_stack_watch(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, create_key);
	if (has_key)
		pthread_setspecific(key, &key);
}
