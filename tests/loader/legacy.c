/* The helpers that no header declares, found by dlsym() and compared with the real libibverbs's. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <rdma/rsocket.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

static void *ours;
static void *real;

static void structures_are_copied_as_libibverbs_does(void **state)
{
	static const char *const names[] = { "ibv_copy_ah_attr_from_kern",
		                             "ibv_copy_qp_attr_from_kern",
		                             "ibv_copy_path_rec_from_kern",
		                             "ibv_copy_path_rec_to_kern" };
	_Alignas(16) unsigned char from[255];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (unsigned char)(i + 1);
	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
		void (*our_copy)(void *, const void *) = dlsym(ours, names[i]);
		void (*real_copy)(void *, const void *) = dlsym(real, names[i]);
		_Alignas(16) unsigned char to[2][256] = { 0 };

		assert_true(our_copy && real_copy && our_copy != real_copy);
		our_copy(to[0], from);
		real_copy(to[1], from);
		assert_memory_equal(to[0], to[1], sizeof(to[0]));
	}
}

static void a_sysfs_file_is_read_without_its_newline(void **state)
{
	int (*read_file)(const char *, const char *, char *, size_t) =
		dlsym(ours, "ibv_read_sysfs_file");
	const char *port = "/sys/class/infiniband/shadow0/ports/1";
	char text[16];

	assert_int_equal(read_file(port, "link_layer", text, sizeof(text)), 8);
	assert_string_equal(text, "Ethernet");
	assert_int_equal(read_file(port, "link_layer", text, 8), -1);
	assert_int_equal(read_file(port, "nothing", text, sizeof(text)), -1);
}

static void rselect_serves_ordinary_descriptors(void **state)
{
	__typeof__(rselect) *wait_for = dlsym(ours, "rselect");
	struct timeval timeout = { .tv_sec = 5 };
	fd_set readable;
	int ends[2];

	assert_int_equal(pipe(ends), 0);
	assert_int_equal(write(ends[1], "x", 1), 1);
	FD_ZERO(&readable);
	FD_SET(ends[0], &readable);
	assert_int_equal(wait_for(ends[0] + 1, &readable, NULL, NULL, &timeout), 1);
	assert_int_equal(timeout.tv_sec, 5);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(structures_are_copied_as_libibverbs_does),
		cmocka_unit_test(a_sysfs_file_is_read_without_its_newline),
		cmocka_unit_test(rselect_serves_ordinary_descriptors),
	};

	ours = dlopen("libibverbs.so.1", RTLD_NOW);
	/* dlmopen() is not redirected to shadownic. */
	real = dlmopen(LM_ID_BASE, "libibverbs.so.1", RTLD_NOW);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
