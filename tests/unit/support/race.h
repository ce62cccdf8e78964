/*
 * Races with a chosen interleaving. Two threads run, but only one at a time: the linker routes
 * every lock operation through race.c, which decides whose turn it is.
 *
 * `first` runs up to the chosen point. From there on `second` runs whenever it is not blocked. If
 * both are blocked, the test fails.
 */
#pragma once

#include <stdbool.h>

/*
 * The chosen point is where `first` calls race_yield(). If `second` calls it, `first` goes on until
 * it next takes or releases a lock.
 */
void race(void (*first)(void), void (*second)(void));
void race_yield(void);

/*
 * Tries every point at which `first` takes or releases a lock:
 *
 *	for (struct sweep sweep = { 0 }; !sweep.is_over;) {
 *		prepare();
 *		race_next(&sweep, first, second);
 *		check();
 *	}
 */
struct sweep {
	unsigned point;
	bool is_over;
};

void race_next(struct sweep *sweep, void (*first)(void), void (*second)(void));
