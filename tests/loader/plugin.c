#include "use_device.h"

__attribute__((visibility("default"))) void plugin_main(void)
{
	use_device();
}
