/* A timeline on the page: a table with a column for each lane, in which time runs downwards. */
#include "tool/explore/page/page.h"

/* Counted from 0. It picks the lane's colour. */
static unsigned process_index(const struct timeline *timeline, unsigned lane)
{
	unsigned index = 0;

	for (unsigned i = 1; i <= lane; i++)
		index += !timeline->lanes[i].queue;
	return index;
}

static void write_headings(FILE *out, const struct timeline *timeline)
{
	html_print(out, "<thead><tr><th rowspan=\"2\" scope=\"col\" class=\"time\">ms");
	for (unsigned i = 0, width; i < timeline->lane_count; i += width) {
		for (width = 1;
		     i + width < timeline->lane_count && timeline->lanes[i + width].queue;)
			width++;
		html_print(out,
		           "<th colspan=\"%u\" scope=\"colgroup\" class=\"p%u\">%s <span>pid "
		           "%u</span>",
		           width, process_index(timeline, i), timeline->lanes[i].program,
		           (unsigned)timeline->lanes[i].pid);
	}
	html_print(out, "\n<tr>");
	for (unsigned i = 0; i < timeline->lane_count; i++) {
		const struct timeline_lane *lane = &timeline->lanes[i];

		html_print(out, "<th scope=\"col\" class=\"p%u\">%s", process_index(timeline, i),
		           lane->queue ? lane->queue : "Calls and events");
		if (lane->peer_qpn)
			html_print(out, " <span>to QP %u</span>", lane->peer_qpn);
	}
	html_print(out, "</thead>\n");
}

static const char *time_of(const struct timeline_row *row)
{
	if (!row->has_time)
		return "";
	return row->time_ns ? arena_format("%+.3f", (double)row->time_ns / 1e6) : "0";
}

/* On a narrow screen the lanes give way to a list, and `data-lane` then says whose step it is. */
static void write_step(FILE *out, const struct timeline *timeline, const struct timeline_row *row)
{
	static const char *const labels[ROW_KIND_COUNT] = {
		[ROW_FAULT] = "Fault", [ROW_LOST] = "Never came back", [ROW_FINDING] = "Finding"
	};
	const struct timeline_lane *lane = &timeline->lanes[row->lane];

	html_print(out, "<td");
	if (row->kind == ROW_FINDING)
		html_print(out, " colspan=\"%u\"", timeline->lane_count - row->lane);
	html_print(out, " class=\"p%u\" data-lane=\"pid %u%s%s\"><div class=\"%s\">",
	           process_index(timeline, row->lane), (unsigned)lane->pid, lane->queue ? ", " : "",
	           lane->queue ? lane->queue : "", row_kind_names[row->kind]);
	if (labels[row->kind])
		html_print(out, "<b>%s</b> ", labels[row->kind]);
	html_print(out, "%s</div>", row->text);
}

static void write_row(FILE *out, const struct timeline *timeline, const struct timeline_row *row)
{
	html_print(out, "<tr class=\"at-%s\"><th scope=\"row\" class=\"time\">%s",
	           row_kind_names[row->kind], time_of(row));
	if (row->kind == ROW_GAP) {
		html_print(out, "<td colspan=\"%u\">%s\n", timeline->lane_count, row->text);
		return;
	}
	for (unsigned lane = 0; lane < timeline->lane_count; lane++) {
		if (lane == row->lane)
			write_step(out, timeline, row);
		else if (lane < row->lane || row->kind != ROW_FINDING)
			html_print(out, "<td class=\"p%u\">", process_index(timeline, lane));
	}
	html_print(out, "\n");
}

void page_write_timeline(FILE *out, const struct timeline *timeline)
{
	html_print(out,
	           "<div class=\"scroll\" tabindex=\"0\" role=\"group\" aria-label=\"Timeline\">"
	           "<table class=\"timeline\" style=\"--lanes:%u\">\n",
	           timeline->lane_count);
	write_headings(out, timeline);
	for (unsigned i = 0; i < timeline->row_count; i++)
		write_row(out, timeline, &timeline->rows[i]);
	html_print(out, "</table></div>\n");
	if (timeline->processes_omitted)
		html_print(out,
		           "<p class=\"aside\">Other processes, which are not shown: %u.</p>\n",
		           timeline->processes_omitted);
}
