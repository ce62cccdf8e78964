/* Finds the image and the modules in an unpacked kernel package, or in a build tree. */
#pragma once

#include <stdbool.h>

struct kernel {
	const char *folder;
	char *image;
	char *builtin_list; /* the path of modules.builtin, or NULL */
	char **module_paths;
	unsigned module_count;
};

/* Fills in a zeroed `kernel`. Returns 0, or logs the error and returns an errno. */
int kernel_find(struct kernel *kernel, const char *folder);
void kernel_free(struct kernel *kernel);

/* In a module's name, - and _ are the same. The path is NULL if there is no such file. */
const char *kernel_module_path(const struct kernel *kernel, const char *name);
bool kernel_has_builtin(const struct kernel *kernel, const char *name);
