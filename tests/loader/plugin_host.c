/* loader_plugin_host FILE: runs a plugin that only this program's RUNPATH or $ORIGIN can find. */
#include <dlfcn.h>

#include "require.h"

int main(int argc, char **argv)
{
	REQUIRE(argc == 2);

	void *plugin = dlopen(argv[1], RTLD_NOW);

	REQUIRE(plugin);

	void (*plugin_main)(void) = (void (*)(void))dlsym(plugin, "plugin_main");

	REQUIRE(plugin_main);
	plugin_main();
	return dlclose(plugin);
}
