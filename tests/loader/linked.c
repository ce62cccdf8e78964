/* An ordinary program, which the build links in several ways. */
#include "use_device.h"

int main(void)
{
	use_device();
	return 0;
}
