#include <errno.h>

#include "complaint.h"
#include "fault/rule.h"

static void expect_rule(const char *text, struct fault_rule wanted)
{
	struct fault_rule_list list = { 0 };
	struct complaint why;

	assert_int_equal(fault_rule_list_parse(&list, text, &why), 0);
	assert_int_equal(fault_rule_list_parse(&list, wanted.text, &why), 0);
	assert_int_equal(list.count, 2);
	/* The canonical text means the same: it is what the library is handed. */
	for (unsigned i = 0; i < list.count; i++) {
		assert_string_equal(list.rules[i].text, wanted.text);
		assert_int_equal(list.rules[i].kind, FAULT_DEVICE_FATAL);
		assert_int_equal(list.rules[i].trigger, wanted.trigger);
		assert_int_equal(list.rules[i].after, wanted.after);
		assert_int_equal(list.rules[i].at_ns, wanted.at_ns);
		assert_int_equal(list.rules[i].optional, wanted.optional);
	}
	fault_rule_list_free(&list);
}

static void expect_time(const char *text, uint64_t ns, char *canonical)
{
	expect_rule(text,
	            (struct fault_rule){ .trigger = FAULT_AT, .at_ns = ns, .text = canonical });
}

static void expect_refusal(const char *text, const char *reason)
{
	struct fault_rule_list list = { 0 };
	struct complaint why;

	assert_int_equal(fault_rule_list_parse(&list, text, &why), EINVAL);
	assert_complaint(&why, reason);
	fault_rule_list_free(&list);
}

static void no_trigger_means_after_zero(void **state)
{
	expect_rule("device-fatal",
	            (struct fault_rule){ .trigger = FAULT_AFTER, .text = "device-fatal" });
}

static void case_spaces_and_order_do_not_matter(void **state)
{
	expect_rule("\tDEVICE_Fatal , Optional,, AFTER = 0042 \r\n",
	            (struct fault_rule){ .trigger = FAULT_AFTER,
	                                 .after = 42,
	                                 .optional = true,
	                                 .text = "device-fatal,after=42,optional=yes" });
	expect_rule("device-fatal,optional=False",
	            (struct fault_rule){ .text = "device-fatal,optional=no" });
}

static void times_take_units_and_fractions(void **state)
{
	expect_time("device-fatal,at=0", 0, "device-fatal,at=0s");
	expect_time("device-fatal,at=7ns", 7, "device-fatal,at=7ns");
	expect_time("device-fatal,at=1.25us", 1250, "device-fatal,at=1250ns");
	expect_time("device-fatal,at=250 MS", 250000000, "device-fatal,at=250ms");
	expect_time("device-fatal,at=0.5s", 500000000, "device-fatal,at=500ms");
	expect_time("device-fatal,at=1.5min", 90000000000, "device-fatal,at=90s");
}

static void unknown_words_get_the_nearest_valid_one(void **state)
{
	expect_refusal("devise-fatl", "'devise-fatl'; the nearest is 'device-fatal'");
	expect_refusal("device-fatal,aftr=1", "'aftr'; the nearest is 'after'");
	expect_refusal("device-fatal,att=1s", "'att'; the nearest is 'at'");
	expect_refusal("device-fatal;device-fatal,option=yes", "the nearest is 'optional'");
	expect_refusal(",after=1", "unknown kind of fault ''");
}

static void bad_values_are_quoted(void **state)
{
	expect_refusal("device-fatal,after=-1", "not '-1'");
	expect_refusal("device-fatal,after=1e3", "not '1e3'");
	expect_refusal("device-fatal,after=9223372036854775808", "below 2^63");
	expect_refusal("device-fatal,after=18446744073709551617", "below 2^63");
	expect_refusal("device-fatal,after", "'after' needs a value");
	expect_refusal("device-fatal,at=", "'at' needs a value");
	expect_refusal("device-fatal,at=250", "such as 250ms, not '250'");
	expect_refusal("device-fatal,at=ms", "not 'ms'");
	expect_refusal("device-fatal,at=1.2.3s", "not '1.2.3s'");
	expect_refusal("device-fatal,at=31536000.1s", "up to a year");
	expect_refusal("device-fatal,at=18446744074s", "up to a year");
	expect_refusal("device-fatal,optional=maybe", "yes or no, not 'maybe'");
}

static void keys_may_not_contradict_each_other(void **state)
{
	expect_refusal("device-fatal,after=1,after=2", "'after' is given twice");
	expect_refusal("device-fatal,after=1,at=2s", "'at' is a second trigger");
}

static void lists_are_limited_in_length_and_size(void **state)
{
	static char text[FAULT_MAX_TEXT + 2];
	struct fault_rule_list list = { 0 };
	struct complaint why;
	char *end = text;

	for (int i = 0; i < FAULT_MAX_RULES; i++)
		end = stpcpy(end, i % 2 ? "device-fatal;" : "device-fatal\n\n");
	assert_int_equal(fault_rule_list_parse(&list, text, &why), 0);
	assert_int_equal(list.count, FAULT_MAX_RULES);
	fault_rule_list_free(&list);
	stpcpy(end, "device-fatal");
	expect_refusal(text, "more than 1000 rules");

	memset(text, 'x', FAULT_MAX_TEXT);
	expect_refusal(text, "the nearest is 'device-fatal'");
	text[FAULT_MAX_TEXT] = 'x';
	expect_refusal(text, "1 MiB");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_trigger_means_after_zero),
		cmocka_unit_test(case_spaces_and_order_do_not_matter),
		cmocka_unit_test(times_take_units_and_fractions),
		cmocka_unit_test(unknown_words_get_the_nearest_valid_one),
		cmocka_unit_test(bad_values_are_quoted),
		cmocka_unit_test(keys_may_not_contradict_each_other),
		cmocka_unit_test(lists_are_limited_in_length_and_size),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
