/* Random numbers that differ from run to run. */
#include "util/random.h"

#include <sys/random.h>
#include <unistd.h>

#include "util/clock.h"

uint64_t random_unseeded(void)
{
	uint64_t number;

	if (getrandom(&number, sizeof(number), GRND_NONBLOCK) != sizeof(number))
		number = clock_now_ns() ^ (uint64_t)getpid() << 40;
	return number;
}
