#include <arpa/inet.h>
#include <errno.h>

#include "config/settings.h"
#include "parse_error.h"

static struct settings settings;

static void parse(const char *count, const char *named, unsigned wanted_count)
{
	struct parse_error why;

	assert_int_equal(settings_parse_devices(&settings, &default_adapter, count, named, &why),
	                 0);
	assert_int_equal(settings.device_count, wanted_count);
}

static void expect_device(unsigned index, const char *name, const char *netdev, const char *gid0,
                          const char *gid1)
{
	const struct device_spec *device = &settings.devices[index];
	char text[INET6_ADDRSTRLEN];

	assert_string_equal(device->name, name);
	assert_string_equal(device->netdev, netdev);
	assert_int_equal(device->guid >> 40, DEVICE_VENDOR_ID);
	assert_int_equal(device->gid_count, gid1 ? 2 : 1);
	assert_string_equal(inet_ntop(AF_INET6, &device->gids[0], text, sizeof(text)), gid0);
	if (gid1)
		assert_string_equal(inet_ntop(AF_INET6, &device->gids[1], text, sizeof(text)),
		                    gid1);
}

static void expect_refusal(const char *count, const char *named, const char *reason)
{
	struct parse_error why;

	assert_int_equal(settings_parse_devices(&settings, &default_adapter, count, named, &why),
	                 EINVAL);
	assert_parse_error(&why, reason);
}

static void default_is_one_device_on_loopback(void **state)
{
	parse(NULL, NULL, 1);
	expect_device(0, "shadow0", "lo", "::ffff:127.0.0.1", "::1");
}

static void numbered_devices_have_their_own_addresses(void **state)
{
	parse("16", NULL, 16);
	expect_device(1, "shadow1", "lo", "::ffff:127.0.0.2", "::ffff:127.0.1.2");
	expect_device(15, "shadow15", "lo", "::ffff:127.0.0.16", "::ffff:127.0.1.16");
	assert_int_not_equal(settings.devices[0].guid, settings.devices[1].guid);
}

static void named_devices_replace_the_default(void **state)
{
	parse(NULL, "mlx5_0; Rxe1 , NETDEV = eth1, addr=192.0.2.7, addr=2001:db8::7", 2);
	expect_device(0, "mlx5_0", "lo", "::ffff:127.0.0.1", "::1");
	expect_device(1, "Rxe1", "eth1", "::ffff:192.0.2.7", "2001:db8::7");
}

static void named_devices_follow_numbered_ones(void **state)
{
	parse("2", "extra,addr=192.0.2.1", 3);
	expect_device(2, "extra", "lo", "::ffff:192.0.2.1", NULL);
}

static void bad_counts_are_refused(void **state)
{
	expect_refusal("0", NULL, "1 to 16, not '0'");
	expect_refusal("17", NULL, "1 to 16, not '17'");
	expect_refusal("2x", NULL, "not '2x'");
	expect_refusal("16", "extra", "more than 16 devices");
}

static void names_must_be_fit_for_a_path(void **state)
{
	char long_name[DEVICE_NAME_SIZE + 1] = { 0 };

	expect_refusal(NULL, "a/b", "device name 'a/b'");
	expect_refusal(NULL, "..", "device name '..'");
	expect_refusal(NULL, ",addr=::1", "device name ''");
	expect_refusal(NULL, "a,netdev=../x", "netdev '../x'");
	expect_refusal(NULL, "a,netdev=0123456789abcdef", "1 to 15");
	memset(long_name, 'n', DEVICE_NAME_SIZE - 1);
	parse(NULL, long_name, 1);
	long_name[DEVICE_NAME_SIZE - 1] = 'n';
	expect_refusal(NULL, long_name, "1 to 63");
}

static void bad_keys_and_addresses_are_refused(void **state)
{
	expect_refusal(NULL, "a,adr=::1", "'adr'; the nearest is 'addr'");
	expect_refusal(NULL, "a,netdev=x,netdev=y", "more than one netdev");
	expect_refusal(NULL, "a,addr", "addr '' is not");
	expect_refusal(NULL, "a,addr=1.2.3", "addr '1.2.3' is not");
	expect_refusal(NULL, "a,addr=0.0.0.0", "unicast");
	expect_refusal(NULL, "a,addr=::", "unicast");
	expect_refusal(NULL, "a,addr=224.0.0.1", "unicast");
	expect_refusal(NULL, "a,addr=ff02::1", "unicast");
	expect_refusal(NULL,
	               "a,addr=::1,addr=::2,addr=::3,addr=::4,addr=::5,addr=::6,addr=::7,addr=::8,"
	               "addr=::9",
	               "more than 8 addresses");
}

static void devices_must_be_distinct(void **state)
{
	expect_refusal("1", "shadow0", "two devices are named 'shadow0'");
	expect_refusal(NULL, "a;b,addr=127.0.0.1", "'a' and 'b' share an address");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(default_is_one_device_on_loopback),
		cmocka_unit_test(numbered_devices_have_their_own_addresses),
		cmocka_unit_test(named_devices_replace_the_default),
		cmocka_unit_test(named_devices_follow_numbered_ones),
		cmocka_unit_test(bad_counts_are_refused),
		cmocka_unit_test(names_must_be_fit_for_a_path),
		cmocka_unit_test(bad_keys_and_addresses_are_refused),
		cmocka_unit_test(devices_must_be_distinct),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
