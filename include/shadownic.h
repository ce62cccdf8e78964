/*
 * Injects and heals faults from inside a test, at an exact line.
 *
 * The calls look for libshadownic.so in the running process, so there is nothing to link (except
 * -ldl, before glibc 2.34). Without shadownic, all three return ENOSYS and do nothing, so the same
 * binary runs on hardware. They are thread-safe, but not for signal handlers.
 *
 *	int error = shadownic_inject("cqe-error,status=retry-exceeded,name=lost");
 *
 *	if (error == ENOSYS)
 *		skip();
 *	assert(error == 0);
 *	...
 *	assert(shadownic_fired("lost") == 1);
 *
 * A rule with no name= is named by its kind, as in shadownic_heal("port-down"). NULL means all.
 */
#ifndef SHADOWNIC_H
#define SHADOWNIC_H

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

static __inline__ int shadownic_call_(const char *symbol, const char *argument)
{
	int (*function)(const char *);
	/* A null handle is RTLD_DEFAULT, which <dlfcn.h> may hide. */
	void *address = dlsym(NULL, symbol);

	if (!address) {
		(void)dlerror();
		return ENOSYS;
	}
	memcpy(&function, &address, sizeof(function));
	return function(argument);
}

/*
 * Sets one rule, KIND[,key=value]..., in this process; `shadownic faults` lists them. On return, a
 * rule that needs no traffic or trigger has fired and raised its events. Any other is counting.
 *
 * Returns 0, or an errno:
 *   EINVAL     the rule is bad; the reason is printed
 *   ENOENT     it had to fire at once but matched no device or QP, or is for another process
 *   E2BIG      1,000 rules are live already
 *   ETIMEDOUT  with scope=host, another process did not answer
 */
static __inline__ int shadownic_inject(const char *rule)
{
	return shadownic_call_("shadownic_inject", rule);
}

/*
 * Ends the rules of that name in this process, and those with scope=host in every process. They
 * never fire again. Returns 0 once that has taken effect, ENOENT if none was in force or able to
 * fire, or ETIMEDOUT.
 */
static __inline__ int shadownic_heal(const char *name)
{
	return shadownic_call_("shadownic_heal", name);
}

/*
 * Returns 1 if a rule of that name has fired in this process, and 0 if none has or there is none.
 * It is not a count, so that ENOSYS cannot be mistaken for one: compare it with 1. Injecting a name
 * again makes it 0 until the new rule fires.
 */
static __inline__ int shadownic_fired(const char *name)
{
	return shadownic_call_("shadownic_fired", name);
}

#endif
