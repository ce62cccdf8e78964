/* Picks the title and the stack out of each report on a kernel's console. */
#include "tool/vm/console.h"

#include <string.h>

#include "os/log.h"
#include "tool/vm/lines.h"

/* How the first line of a report begins. */
static const struct {
	const char *prefix;
	enum kernel_finding_kind kind;
} openings[] = {
	{ "WARNING: ", KERNEL_WARNING },    { "UBSAN: ", KERNEL_WARNING },
	{ "BUG: ", KERNEL_OOPS },           { "kernel BUG at ", KERNEL_OOPS },
	{ "Oops: ", KERNEL_OOPS },          { "general protection fault", KERNEL_OOPS },
	{ "Kernel panic - ", KERNEL_OOPS }, { "watchdog: BUG: ", KERNEL_STUCK },
	{ "rcu: INFO: ", KERNEL_STUCK },
};

/* Skips the time and the caller, as in "[   12.345678][    T1] ". */
static char *skip_stamps(char *line)
{
	while (*line == '[') {
		size_t length = strspn(line + 1, " .0123456789CT");

		if (line[1 + length] != ']')
			break;
		line += length + 2;
	}
	return line + strspn(line, " ");
}

void console_finish(struct console *console)
{
	const struct kernel_finding *report = &console->report;

	if (console->is_in_report)
		verdict_add(console->verdict, console->mana, report->kind, report->title,
		            report->stack);
	console->is_in_report = console->is_in_trace = false;
}

static void begin_report(struct console *console, enum kernel_finding_kind kind, const char *line)
{
	struct kernel_finding *report = &console->report;

	/* One oops has several such lines, and the panic that follows it is no news. */
	if (console->verdict->is_final || (console->is_in_report && report->kind == KERNEL_OOPS))
		return;
	console_finish(console);
	console->is_in_report = true;
	report->kind = kind;
	report->stack[0] = '\0';
	(void)snprintf(report->title, sizeof(report->title), "%s%s%.180s", console->message,
	               *console->message ? "; " : "", line);
}

static void continue_report(struct console *console, char *line)
{
	const char *place = line_after(line, "RIP: 0010:"); /* 0x10 is the kernel's code segment */

	if (line_after(line, "</TASK>") || line_after(line, "---[ end "))
		console_finish(console);
	else if (line_after(line, "Call Trace:"))
		console->is_in_trace = true;
	else if (place)
		stack_add_frame(console->report.stack, place);
	/* A frame with a question mark is a guess of the unwinder's. */
	else if (console->is_in_trace && *line != '?' &&
	         line_after(line + strcspn(line, "+ "), "+0x"))
		stack_add_frame(console->report.stack, line);
}

void console_take_line(struct console *console, char *line)
{
	size_t i = 0;

	(void)snprintf(console->last_lines[console->line_count++ % CONSOLE_KEPT_LINES],
	               sizeof(console->last_lines[0]), "%s", line);
	line = skip_stamps(line);
	while (i < ARRAY_SIZE(openings) && !line_after(line, openings[i].prefix))
		i++;
	if (i < ARRAY_SIZE(openings))
		begin_report(console, openings[i].kind, line);
	else if (console->is_in_report)
		continue_report(console, line);
	(void)snprintf(console->message, sizeof(console->message), "%s",
	               console->follows_cut && i == ARRAY_SIZE(openings) ? line : "");
	console->follows_cut = strstr(line, "[ cut here ]");
}

void console_log_last_lines(const struct console *console)
{
	unsigned count = min_u32(console->line_count, CONSOLE_KEPT_LINES);

	for (unsigned i = console->line_count - count; i != console->line_count; i++)
		log_line("    %s", console->last_lines[i % CONSOLE_KEPT_LINES]);
}
