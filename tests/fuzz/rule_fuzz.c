/* Any text, as rules. A refusal says why, and a rule's canonical text means the same again. */
#include <stdlib.h>

#include "../unit/support/test.h"
#include "fault/rule.h"
#include "input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);
	struct fault_rule_list list = { 0 };
	struct parse_error why = { 0 };

	if (fault_rule_list_parse(&list, text, &why))
		assert_true(why.text[0]);
	for (unsigned i = 0; i < list.count; i++) {
		struct fault_rule_list again = { 0 };

		assert_int_equal(fault_rule_list_parse(&again, list.rules[i].text, &why), 0);
		assert_int_equal(again.count, 1);
		assert_string_equal(again.rules[0].text, list.rules[i].text);
		fault_rule_list_free(&again);
	}
	fault_rule_list_free(&list);
	free(text);
	return 0;
}
