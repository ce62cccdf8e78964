/*
 * The functions of <shadownic.h>, with which a test injects faults. That header finds them with
 * dlsym().
 */
#include "runtime/rules.h"
#include "util/lock.h"

EXPORT int shadownic_inject(const char *rule)
{
	int cancel = cancel_disable();
	int error = process_inject(rule);

	cancel_restore(cancel);
	return error;
}

EXPORT int shadownic_heal(const char *name)
{
	int cancel = cancel_disable();
	int error = process_heal(name);

	cancel_restore(cancel);
	return error;
}

EXPORT int shadownic_fired(const char *name)
{
	return process_has_fired(name);
}
