#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>

#include "driver/status.h"
#include "fault/kinds.h"
#include "parse_error.h"
#include "util/base.h"

/* Returns the rule, without its strings. */
static struct fault_rule expect_text(const char *text, const char *canonical)
{
	struct fault_rule rules[2];
	struct parse_error why;

	/* The canonical text means the same: it is what the library is handed. */
	for (unsigned i = 0; i < 2; i++) {
		struct fault_rule *rule = &rules[i];

		if (fault_rule_parse_one(rule, i ? canonical : text, &why))
			fail_msg("%s: %s", text, why.text);
		assert_string_equal(rule->text, canonical);
		fault_rule_free(rule);
		rule->text = rule->name = rule->exe = rule->argv = rule->device = NULL;
	}
	return rules[0];
}

static struct fault_rule parse(const char *canonical)
{
	return expect_text(canonical, canonical);
}

static void expect_time(const char *text, uint64_t ns, const char *canonical)
{
	assert_int_equal(expect_text(text, canonical).at_ns, ns);
}

static void expect_refusal(const char *text, const char *reason)
{
	struct fault_rule_list list = { 0 };
	struct parse_error why;

	assert_int_equal(fault_rule_list_parse(&list, text, &why), EINVAL);
	assert_parse_error(&why, reason);
	fault_rule_list_free(&list);
}

static void each_kind_takes_its_example(void **state)
{
	for (unsigned i = 0; i < FAULT_KIND_COUNT; i++) {
		struct fault_rule rule;
		struct parse_error why;
		char text[128];

		(void)snprintf(text, sizeof(text), "%s,%s", fault_kinds[i].name,
		               fault_kinds[i].example);
		assert_int_equal(fault_rule_parse_one(&rule, text, &why), 0);
		assert_int_equal(rule.kind, i);
		fault_rule_free(&rule);
	}
}

/* A process of an earlier release may have written the fabric's files. */
static void stored_host_effects_keep_their_kinds(void **state)
{
	static const char *const names[] = { "device-fatal", "port-down", "gid-change",
		                             "device-remove", "gsi-lost" };

	for (enum host_effect effect = 0; effect < HOST_EFFECT_COUNT; effect++)
		assert_int_not_equal(fault_kind_of_host_effect(effect), FAULT_KIND_COUNT);
	for (unsigned stored = 0; stored < ARRAY_SIZE(names); stored++)
		assert_string_equal(fault_kinds[fault_kind_of_host_effect(stored)].name,
		                    names[stored]);
}

static void triggers_reach_their_fields(void **state)
{
	struct fault_rule rule =
		parse("port-down,op=incoming,at=1s,after=2,every=3,times=4,for=5ms,scope=host");

	assert_true(rule.has_at && rule.has_after && rule.host_scope && !rule.optional);
	assert_true(rule.at_ns == 1000000000 && rule.after == 2 && rule.every == 3);
	assert_true(rule.times == 4 && rule.for_ns == 5000000 && rule.op == FAULT_OP_INCOMING);
	rule = parse("device-fatal");
	assert_true(fault_rule_is_immediate(&rule));
	rule = parse("device-fatal,after=0");
	assert_false(fault_rule_is_immediate(&rule));
}

static void filters_reach_their_fields(void **state)
{
	struct fault_rule rule;
	struct parse_error why;
	const char *text =
		"qp-stall,flush=no,exe=Server,argv='-p 1#2',rank=0,dev=a,qp=0x404,nth-qp=2,"
		"peer=10.0.0.7,name=Slow One";

	assert_int_equal(fault_rule_parse_one(&rule, text, &why), 0);
	assert_string_equal(rule.exe, "Server");
	assert_string_equal(rule.argv, "-p 1#2");
	assert_string_equal(rule.device, "a");
	assert_true(rule.withholds_flush && rule.has_rank && rule.qpn == 0x404 && rule.nth_qp == 2);
	assert_true(rule.has_peer && gid_is_ipv4(&rule.peer) && rule.peer.raw[15] == 7);
	assert_true(fault_rule_is_named(&rule, "slow one") &&
	            !fault_rule_is_named(&rule, "qp-stall"));
	fault_rule_free(&rule);
	assert_false(parse("qp-stall,flush=yes").withholds_flush);
	expect_text("drop,peer=FE80:0::1", "drop,peer=fe80::1");
}

static void defaults_depend_on_the_kind(void **state)
{
	assert_int_equal(parse("drop").directions, FAULT_TX);
	assert_int_equal(parse("partition").directions, FAULT_TX | FAULT_RX);
	assert_int_equal(parse("partition,dir=rx").directions, FAULT_RX);
	assert_int_equal(parse("verb-fail,verb=ibv_poll_cq").error, ENOMEM);
	assert_int_equal(parse("verb-fail,state=rtr").verb, VERB_MODIFY_QP);
	assert_false(parse("event-drop").has_event);
}

static void case_spaces_and_order_do_not_matter(void **state)
{
	struct fault_rule rule = expect_text("\tDEVICE_Fatal , Optional,, AFTER = 0042 \r\n",
	                                     "device-fatal,after=42,optional=yes");

	assert_true(rule.optional && rule.after == 42);
	assert_false(expect_text("kill,optional=False", "kill,optional=no").optional);
	expect_text("\xef\xbb\xbf# why; kill\r\nkill,\xc2\xa0"
	            "after=1 # now, then",
	            "kill,after=1");
}

static void constants_and_numbers_stand_for_words(void **state)
{
	const char *retry = "cqe-error,status=retry-exceeded";
	const char *failure = "verb-fail,verb=ibv_reg_mr,errno=EAGAIN";

	expect_text("cqe-error,status=IBV_WC_RETRY_EXC_ERR", retry);
	expect_text("cqe-error,status=retry_exc_err", retry);
	expect_text("cqe-error,status=12", retry);
	assert_int_equal(expect_text("cqe-error,vendor=354", "cqe-error,vendor=0x162").vendor_error,
	                 0x162);
	assert_int_equal(expect_text("verb-fail,errno=11,verb=REG_MR", failure).error, EAGAIN);
	assert_int_equal(
		expect_text("verb-fail,errno=ewouldblock,verb=ibv_reg_mr_iova2", failure).verb,
		VERB_REG_MR);
	assert_int_equal(expect_text("kill,state=IBV_QPS_RTS", "kill,state=rts").state,
	                 IBV_QPS_RTS);
	assert_int_equal(expect_text("kill,state=error", "kill,state=err").state, IBV_QPS_ERR);
	assert_int_equal(
		expect_text("event-drop,event=IBV_EVENT_PORT_ERR", "event-drop,event=port-err")
			.event,
		IBV_EVENT_PORT_ERR);
	assert_int_equal(parse("event-drop,event=qp-last-wqe-reached").event,
	                 IBV_EVENT_QP_LAST_WQE_REACHED);
	assert_int_equal(parse("event-drop,event=wq-fatal").event, IBV_EVENT_WQ_FATAL);
}

static void each_status_gets_a_code_that_the_driver_maps_back_to_it(void **state)
{
	static const char *const ops[] = { "write", "recv", "incoming" };
	static const unsigned possible[] = { 12, 7, 3 };

	for (unsigned side = 0; side < 3; side++) {
		unsigned accepted = 0;

		for (unsigned status = 0; status <= IBV_WC_GENERAL_ERR; status++) {
			struct fault_rule rule;
			struct parse_error why;
			char text[64];

			(void)snprintf(text, sizeof(text), "cqe-error,status=%u,op=%s", status,
			               ops[side]);
			if (fault_rule_parse_one(&rule, text, &why))
				continue;
			assert_int_equal(drv_status_of(rule.vendor_error, IBV_WC_SEND), status);
			fault_rule_free(&rule);
			accepted++;
		}
		assert_int_equal(accepted, possible[side]);
	}
}

static void rates_are_percentages_or_fractions(void **state)
{
	assert_int_equal(expect_text("drop,rate=5 %", "drop,rate=5%").rate, FAULT_RATE_ALWAYS / 20);
	assert_int_equal(parse("drop,rate=100%").rate, FAULT_RATE_ALWAYS);
	assert_int_equal(parse("drop,rate=0.0000001%").rate, 1);
	expect_text("drop,rate=.0105", "drop,rate=1.05%");
	expect_refusal("drop,rate=1", "such as 5% or 0.05, not '1'");
	expect_refusal("drop,rate=101%", "not '101%'");
	expect_refusal("drop,rate=0", "not '0'");
}

static void keys_that_mean_nothing_are_refused(void **state)
{
	expect_refusal("kill,for=1s", "'for' means nothing for kill");
	expect_refusal("qp-fatal,dir=rx", "'dir' means nothing for qp-fatal");
	expect_refusal("verb-fail,verb=ibv_reg_mr,accepted=1",
	               "'accepted' needs verb=ibv_post_send");
	expect_refusal("cm-timeout,event=established", "must be addr-error, route-error or");
	expect_refusal("cm-timeout,event=addr-error,dir=rx", "exclude each other");
	expect_refusal("port-down,reindex=yes,scope=host", "not supported with scope=host");
	expect_refusal("drop,by=1s", "'by' means nothing for drop");
	expect_refusal("event-drop,op=send", "'op' means nothing for event-drop");
	expect_refusal("partition,scope=host", "'scope=host' means nothing for partition");
	expect_refusal("drop,op=recv", "'op=recv' means nothing for drop");
	expect_refusal("kill,verb=ibv_reg_mr,state=rtr", "'state' means nothing for ibv_reg_mr");
	expect_refusal("cqe-error,status=fatal,op=recv,delivered=all", "only for send WRs");
	expect_refusal("cqe-error,status=12,op=recv",
	               "a receive cannot fail with 'retry-exceeded'");
	expect_refusal("cqe-error,vendor=0x164,op=incoming", "0x161, 0x162 or 0x163");
}

static void missing_keys_are_named(void **state)
{
	expect_refusal("delay", "delay needs 'by'");
	expect_refusal("event-delay,event=port-err", "event-delay needs 'by'");
	expect_refusal("verb-fail,errno=EIO", "verb-fail needs 'verb'");
	expect_refusal("cqe-error", "cqe-error needs 'status'");
}

static void a_site_must_be_a_place_in_the_program(void **state)
{
	expect_refusal("kill,site=main.c:", "'site' takes a function, FILE:LINE");
	expect_refusal("kill,site=main.c:0", "'site' takes a function, FILE:LINE");
	expect_refusal("kill,site=120", "'site' takes a function, FILE:LINE");
	expect_refusal("kill,site=main,op=recv", "'site' means nothing for what arrives");
	expect_refusal("drop,site=main", "drop needs 'verb' with 'site'");
}

static void devices_must_exist(void **state)
{
	struct settings settings;
	struct fault_rule_list list = { .settings = &settings };
	struct parse_error why;

	assert_int_equal(settings_parse_devices(&settings, &default_adapter, "1", "mlx5_0", &why),
	                 0);
	assert_int_equal(fault_rule_list_parse(&list, "kill,dev=MLX5-0;kill,dev=shadow1", &why),
	                 EINVAL);
	assert_parse_error(&why, "unknown device 'shadow1'; the nearest is 'shadow0'");
	assert_int_equal(list.count, 1);
	assert_string_equal(list.rules[0].device, "mlx5_0");
	fault_rule_list_free(&list);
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
	expect_refusal("cqe-error,status=retry-exceded", "the nearest is 'retry-exceeded'");
	expect_refusal("cqe-error,status=IBV_WC_RETRY_ERR", "the nearest is 'RETRY_EXC_ERR'");
	expect_refusal("verb-fail,verb=ibv_regmr", "the nearest is 'ibv_reg_mr'");
	expect_refusal("verb-fail,verb=ibv_reg_mr,errno=ENOMEN", "the nearest is 'ENOMEM'");
	expect_refusal("kill,op=wirte", "'wirte'; the nearest is 'write'");
	expect_refusal("kill after=1", "lacks a comma");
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
	expect_refusal("drop,every=0", "from 1");
	expect_refusal("port-down,for=0s", "above 0");
	expect_refusal("cqe-error,vendor=0x400", "0x1 to 0x3ff");
	expect_refusal("cqe-error,status=99", "the highest is 21");
	expect_refusal("verb-fail,verb=reg_mr,errno=0", "no failure");
	expect_refusal("drop,peer=localhost", "IPv4 or IPv6");
	expect_refusal("kill,argv=\"a,b\"", "no comma");
	expect_refusal("device-fatal,optional=maybe", "yes or no, not 'maybe'");
}

static void keys_may_not_contradict_each_other(void **state)
{
	expect_refusal("device-fatal,after=1,after=2", "'after' is given twice");
	expect_refusal("drop,rate=1%,every=2", "'every' and 'rate' exclude each other");
	expect_refusal("kill,op=send,verb=ibv_post_send", "'verb' and 'op' exclude each other");
	expect_refusal("cqe-error,status=12,vendor=0x162", "'status' and 'vendor' exclude");
}

static void lists_are_limited_in_length_and_size(void **state)
{
	static char text[FAULT_MAX_TEXT + 2];
	struct fault_rule_list list = { 0 };
	struct parse_error why;
	char *end = text;

	for (int i = 0; i < FAULT_MAX_RULES; i++)
		end = stpcpy(end, i % 2 ? "device-fatal;" : "device-fatal\n\n");
	assert_int_equal(fault_rule_list_parse(&list, text, &why), 0);
	assert_int_equal(list.count, FAULT_MAX_RULES);
	fault_rule_list_free(&list);
	stpcpy(end, "device-fatal");
	expect_refusal(text, "more than 1000 rules");

	memset(text, 'x', FAULT_MAX_TEXT);
	expect_refusal(text, "unknown kind of fault 'xxx");
	text[FAULT_MAX_TEXT] = 'x';
	expect_refusal(text, "1 MiB");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_kind_takes_its_example),
		cmocka_unit_test(stored_host_effects_keep_their_kinds),
		cmocka_unit_test(triggers_reach_their_fields),
		cmocka_unit_test(filters_reach_their_fields),
		cmocka_unit_test(defaults_depend_on_the_kind),
		cmocka_unit_test(case_spaces_and_order_do_not_matter),
		cmocka_unit_test(constants_and_numbers_stand_for_words),
		cmocka_unit_test(each_status_gets_a_code_that_the_driver_maps_back_to_it),
		cmocka_unit_test(rates_are_percentages_or_fractions),
		cmocka_unit_test(keys_that_mean_nothing_are_refused),
		cmocka_unit_test(missing_keys_are_named),
		cmocka_unit_test(a_site_must_be_a_place_in_the_program),
		cmocka_unit_test(devices_must_exist),
		cmocka_unit_test(times_take_units_and_fractions),
		cmocka_unit_test(unknown_words_get_the_nearest_valid_one),
		cmocka_unit_test(bad_values_are_quoted),
		cmocka_unit_test(keys_may_not_contradict_each_other),
		cmocka_unit_test(lists_are_limited_in_length_and_size),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
