/* Ordering that acquire and release cannot give. */
#pragma once

#include <stdatomic.h>

#pragma GCC diagnostic push
#if defined(__SANITIZE_THREAD__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wtsan" /* these fences guard no plain data */
#endif

/*
 * Earlier stores become visible before later loads are made. If two threads each set their own
 * flag, pass this fence and read the other's flag, at least one sees it set.
 */
static inline void store_load_fence(void)
{
	atomic_thread_fence(memory_order_seq_cst);
}

/* The same, straight after a lock operation, which on x86 is a full barrier already. */
static inline void store_load_fence_after_lock(void)
{
#if !defined(__x86_64__)
	store_load_fence();
#endif
}

/* Earlier stores, plain ones too, become visible before later ones. */
static inline void store_store_fence(void)
{
	atomic_thread_fence(memory_order_release);
}

#pragma GCC diagnostic pop

/* For the body of a loop that spins. */
static inline void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

#define load_relaxed(object) atomic_load_explicit(object, memory_order_relaxed)
#define load_acquire(object) atomic_load_explicit(object, memory_order_acquire)
#define store_relaxed(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
#define store_release(object, value) atomic_store_explicit(object, value, memory_order_release)
