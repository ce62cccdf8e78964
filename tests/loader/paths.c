/* The path hooks, from C. Built with _FORTIFY_SOURCE, both with and without 64-bit names. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#define DEVICE "/sys/class/infiniband/shadow0"
#define GID_TYPE DEVICE "/ports/1/gid_attrs/types/0"
#define FUNCTION "/sys/devices/pci534e:00/534e:00:00.0"
#define NODE "/dev/infiniband/uverbs0"

/* Values that the compiler cannot see make it call the fortified functions. */
static volatile int read_only = O_RDONLY;
static volatile size_t link_size = 8;
static const char *volatile no_path;

static void assert_gid_type(FILE *file)
{
	char line[32];

	assert_non_null(file);
	assert_string_equal(fgets(line, sizeof(line), file), "RoCE v2\n");
	assert_int_equal(fclose(file), 0);
}

static void files_open(void **state)
{
	assert_gid_type(fopen(GID_TYPE, "r"));
	assert_gid_type(freopen(GID_TYPE, "r", fopen("/dev/null", "r")));
	assert_gid_type(fdopen(open(GID_TYPE, O_RDONLY), "r"));
	assert_gid_type(fdopen(open(GID_TYPE, read_only), "r"));
	assert_gid_type(fdopen(openat(AT_FDCWD, GID_TYPE, O_RDONLY), "r"));
	assert_gid_type(fdopen(openat(AT_FDCWD, GID_TYPE, read_only), "r"));
}

static void files_have_a_status(void **state)
{
	struct stat status;
	struct statx extended;
	char target[8];

	assert_true(stat(DEVICE, &status) == 0 && S_ISDIR(status.st_mode));
	assert_true(fstatat(AT_FDCWD, GID_TYPE, &status, 0) == 0 && S_ISREG(status.st_mode));
	assert_int_equal(statx(AT_FDCWD, DEVICE, 0, STATX_TYPE, &extended), 0);
	assert_int_equal(access(GID_TYPE, R_OK), 0);
	assert_int_equal(eaccess(GID_TYPE, R_OK), 0);
	assert_int_equal(faccessat(AT_FDCWD, GID_TYPE, R_OK, 0), 0);
	assert_true(access(GID_TYPE, W_OK) == -1 && errno == EACCES);
	assert_true(readlink(GID_TYPE, target, link_size) == -1 && errno == EINVAL);
	assert_true(readlinkat(AT_FDCWD, DEVICE, target, link_size) == 8);
	assert_memory_equal(target, "../../de", 8);
}

static void programs_built_for_an_older_libc_are_served(void **state)
{
	int (*xstat)(int, const char *, struct stat *) = dlsym(RTLD_DEFAULT, "__xstat");
	struct stat status;

	assert_true(xstat && xstat(1, NODE, &status) == 0 && S_ISCHR(status.st_mode));
}

static void node_is_a_character_device(void **state)
{
	struct stat status;

	assert_true(lstat(NODE, &status) == 0 && S_ISCHR(status.st_mode));
	assert_int_equal(access(NODE, R_OK | W_OK), 0);
	assert_int_equal(close(open(NODE, O_RDWR | O_NOFOLLOW)), 0);
	assert_true(stat("/dev/infiniband/uverbs1", &status) == -1 && errno == ENOENT);
}

static void folders_can_be_listed(void **state)
{
	struct dirent **entries;
	glob_t found;

	assert_int_equal(scandir("/sys/class/infiniband", &entries, NULL, alphasort), 3);
	assert_string_equal(entries[2]->d_name, "shadow0");
	for (int i = 0; i < 3; i++)
		free(entries[i]);
	free(entries);

	assert_int_equal(glob("/sys/class/infiniband/*/device/net/*", 0, NULL, &found), 0);
	assert_int_equal(found.gl_pathc, 1);
	assert_string_equal(found.gl_pathv[0], DEVICE "/device/net/lo");
	globfree(&found);
}

static void resolved_paths_stay_under_sys(void **state)
{
	char resolved[PATH_MAX];
	char *allocated = realpath(DEVICE "/ports/../device/", NULL);

	assert_string_equal(allocated, FUNCTION);
	free(allocated);
	assert_string_equal(realpath("//sys/./class//infiniband", resolved),
	                    "/sys/class/infiniband");
	assert_string_equal(realpath(DEVICE "/../..", resolved), "/sys/class");
	assert_string_equal(realpath(DEVICE "/../../infiniband_verbs/uverbs0", resolved),
	                    "/sys/class/infiniband_verbs/uverbs0");
}

__attribute__((no_sanitize("nonnull-attribute"))) static void
other_paths_are_left_alone(void **state)
{
	struct stat status;

	umask(0);
	assert_int_equal(close(open("created", O_WRONLY | O_CREAT, 0641)), 0);
	assert_true(stat("created", &status) == 0 && (status.st_mode & 0777) == 0641);
	assert_int_equal(access("/sys/class/infinibandshadow0", F_OK), -1);
	assert_int_equal(access("sys/class/infiniband", F_OK), -1);
	assert_true(chdir(no_path) == -1 && errno == EFAULT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(files_open),
		cmocka_unit_test(files_have_a_status),
		cmocka_unit_test(programs_built_for_an_older_libc_are_served),
		cmocka_unit_test(node_is_a_character_device),
		cmocka_unit_test(folders_can_be_listed),
		cmocka_unit_test(resolved_paths_stay_under_sys),
		cmocka_unit_test(other_paths_are_left_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
