/* The fault rules that this process was started with, and the account of their firings. */
#pragma once

#include "fault/rule.h"

/* Parses them on first use. Returns 0, or an errno after saying why. They are never freed. */
int process_rules(const struct fault_rule **rules, unsigned *count);

/* Records a firing where it outlives the process, and prints a line for the rule's first. */
void process_rule_fired(unsigned index, const char *device);
