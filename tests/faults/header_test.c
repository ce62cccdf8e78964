/* With nothing linked and nothing preloaded, as on hardware. */
#include <shadownic.h>

int main(void)
{
	return shadownic_inject("kill") != ENOSYS || shadownic_heal(NULL) != ENOSYS ||
	       shadownic_fired("kill") != ENOSYS || dlerror();
}
