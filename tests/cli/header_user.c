/* Prints what each call of <shadownic.h> returns. It is both C90 and C++98. */
#include <shadownic.h>
#include <stdio.h>

static void show(const char *call, int result)
{
	if (result == ENOSYS)
		printf("%s ENOSYS\n", call);
	else
		printf("%s %d\n", call, result);
}

int main(void)
{
	show("fired", shadownic_fired("outage"));
	show("inject", shadownic_inject("port-down,name=outage"));
	show("fired", shadownic_fired("outage"));
	show("heal", shadownic_heal("outage"));
	return dlerror() != NULL;
}
