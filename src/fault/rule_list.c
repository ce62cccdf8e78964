/* Parses lists of fault rules, from options, environment variables and files. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "fault/rule.h"
#include "os/text_file.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

static int out_of_memory(struct parse_error *why)
{
	parse_error(why, "out of memory");
	return ENOMEM;
}

static int append_rule(struct fault_rule_list *list, char *text, struct parse_error *why)
{
	if (list->count == FAULT_MAX_RULES)
		return parse_error(why, "more than %d rules", FAULT_MAX_RULES);

	struct fault_rule *rules = reallocarray(list->rules, list->count + 1, sizeof(*rules));

	if (!rules)
		return out_of_memory(why);
	list->rules = rules;

	struct fault_rule *rule = &rules[list->count];
	int error = fault_rule_parse(rule, text, why);

	if (error)
		return error;
	error = list->settings ? fault_rule_resolve_device(rule, list->settings, why) : 0;
	if (error)
		fault_rule_free(rule);
	else
		list->count++;
	return error;
}

static void blank_out(char *text, const char *sequence)
{
	while ((text = strstr(text, sequence)))
		text = (char *)memset(text, ' ', strlen(sequence)) + strlen(sequence);
}

/* A # inside a word is part of it, as in the shell. */
static void cut_comment(char *line)
{
	for (char *mark = line; (mark = strchr(mark, '#')); mark++) {
		if (mark == line || strchr(" \t,;", mark[-1])) {
			*mark = '\0';
			return;
		}
	}
}

/* A line ends with LF, CRLF or CR. */
static char *next_line(char **rest)
{
	char *line = *rest;

	if (!line)
		return NULL;

	char *end = line + strcspn(line, "\r\n");

	*rest = !*end ? NULL : end + (end[0] == '\r' && end[1] == '\n' ? 2 : 1);
	*end = '\0';
	return line;
}

/* On return, `line_number` is the last line that was parsed. */
static int parse_lines(struct fault_rule_list *list, char *text, unsigned *line_number,
                       struct parse_error *why)
{
	int error = 0;

	blank_out(text, BYTE_ORDER_MARK);
	blank_out(text, NO_BREAK_SPACE);
	for (char *line; !error && (line = next_line(&text));) {
		++*line_number;
		cut_comment(line);
		for (char *rule; !error && (rule = text_next_field(&line, ";"));)
			/* Skip an item that has only commas and spaces. */
			error = rule[strspn(rule, ", \t")] ? append_rule(list, rule, why) : 0;
	}
	return error;
}

int fault_rule_list_parse(struct fault_rule_list *list, const char *text, struct parse_error *why)
{
	unsigned line = 0;

	if (strnlen(text, FAULT_MAX_TEXT + 1) > FAULT_MAX_TEXT)
		return parse_error(why, "more than 1 MiB of rules");

	char *copy = strdup(text);
	int error = copy ? parse_lines(list, copy, &line, why) : out_of_memory(why);

	free(copy);
	return error;
}

int fault_rule_list_read(struct fault_rule_list *list, const char *path, struct parse_error *why)
{
	struct parse_error detail;
	unsigned line = 0;
	char *text = malloc(FAULT_MAX_TEXT + 1);
	int error = text ? text_file_read(path, text, FAULT_MAX_TEXT, "more than 1 MiB of rules",
	                                  &detail)
	                 : out_of_memory(&detail);

	if (text && !error)
		error = parse_lines(list, text, &line, &detail);
	free(text);
	if (error && line)
		parse_error(why, "%.400s:%u: %s", path, line, detail.text);
	else if (error)
		parse_error(why, "%.400s: %s", path, detail.text);
	return error;
}

static int prefix_parse_error(struct parse_error *why, const char *variable, int error)
{
	struct parse_error detail = *why;

	parse_error(why, "%s: %s", variable, detail.text);
	return error;
}

int fault_rule_list_read_environment(struct fault_rule_list *list, struct parse_error *why)
{
	const char *rules = getenv_nonempty(VARIABLE_FAULT_RULES);
	const char *files = getenv_nonempty(VARIABLE_FAULT_FILES);
	int error = rules ? fault_rule_list_parse(list, rules, why) : 0;

	if (error)
		return prefix_parse_error(why, VARIABLE_FAULT_RULES, error);
	if (!files)
		return 0;

	char *copy = strdup(files);

	if (!copy)
		return out_of_memory(why);
	for (char *rest = copy, *path; !error && (path = strsep(&rest, ";"));)
		error = *path ? fault_rule_list_read(list, path, why) : 0;
	free(copy);
	return error ? prefix_parse_error(why, VARIABLE_FAULT_FILES, error) : 0;
}

bool fault_rule_list_is_random(const struct fault_rule_list *list)
{
	for (unsigned i = 0; i < list->count; i++) {
		if (fault_rule_is_random(&list->rules[i]))
			return true;
	}
	return false;
}

void fault_rule_list_free(struct fault_rule_list *list)
{
	for (unsigned i = 0; i < list->count; i++)
		fault_rule_free(&list->rules[i]);
	free(list->rules);
	*list = (struct fault_rule_list){ 0 };
}

int fault_rule_parse_one(struct fault_rule *rule, const char *text, struct parse_error *why)
{
	struct fault_rule_list list = { 0 };
	int error = fault_rule_list_parse(&list, text, why);

	if (!error && list.count == 1)
		*rule = list.rules[--list.count];
	else if (!error)
		error = parse_error(why,
		                    list.count ? "give one rule at a time" : "the rule is empty");
	fault_rule_list_free(&list);
	return error;
}
