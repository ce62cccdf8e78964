/* The map: a row for each call site, a column for each kind of fault, and in each cell its runs. */
#include "fault/kinds.h"
#include "tool/explore/page/page.h"

enum {
	MAX_ROWS_UNFOLDED = 400, /* a longer map would slow the opening, so it starts out folded */
};

struct cell {
	unsigned verdicts[VERDICT_COUNT];
	unsigned planned;
	unsigned finding; /* the lowest number of those that it met, or 0 */
};

/* The plan has the trials of one call site side by side. */
struct row {
	struct trial *const *trials;
	unsigned count;
	bool has_finding;
};

struct map {
	FILE *out;
	const struct summary *summary;
	struct row *rows;
	unsigned row_count;
	unsigned column_count;
};

static const struct mark {
	const char *name;
	const char *sign;
	const char *meaning;
} survived = { "survived", "\u2713", "survived" },
  partly = { "partly", "\u25d0", "survived, but some runs were not reached" },
  noted = { "noted", "!", "a note, or a wait for a silent peer" },
  unreached = { "unreached", "\u25cb", "not reached" };

static void count_trial(const struct map *map, struct cell *cell, const struct trial *trial)
{
	unsigned finding = trial->finding ? page_finding_number(map->summary, trial->finding) : 0;

	cell->verdicts[trial->verdict]++;
	cell->planned++;
	if (finding && (!cell->finding || finding < cell->finding))
		cell->finding = finding;
}

static const struct mark *mark_of(const struct cell *cell)
{
	if (cell->verdicts[VERDICT_NOTED] || cell->verdicts[VERDICT_WAITING])
		return &noted;
	if (!cell->verdicts[VERDICT_SURVIVED])
		return &unreached;
	return cell->verdicts[VERDICT_SURVIVED] == cell->planned ? &survived : &partly;
}

static void write_finding_link(const struct map *map, unsigned number)
{
	const struct finding_list *findings = &map->summary->lists[LIST_FINDINGS];

	html_print(
		map->out,
		"<a class=\"number%s\" href=\"#finding-%u\" aria-label=\"Finding %u of %u\">%u</a>",
		number > map->summary->new_findings ? " known" : "", number, number,
		findings->count, number);
}

static void write_cell(const struct map *map, const char *element, const char *kind,
                       const struct cell *cell)
{
	const char *separator = ":";

	html_print(map->out, "<%s", element);
	if (!cell->planned) {
		html_print(map->out, ">");
		return;
	}
	html_print(map->out, " class=\"%s\" title=\"%s",
	           cell->finding ? "failed" : mark_of(cell)->name, kind);
	for (unsigned verdict = VERDICT_COUNT; verdict-- > 0;) {
		if (!cell->verdicts[verdict])
			continue;
		html_print(map->out, "%s %u %s", separator, cell->verdicts[verdict],
		           verdict_names[verdict]);
		separator = ",";
	}
	html_print(map->out, "\">");
	if (cell->finding)
		write_finding_link(map, cell->finding);
	else
		html_print(map->out, "%s", mark_of(cell)->sign);
}

static const char *name_briefly(const struct frame *frame)
{
	const char *function = frame->offset ? function_name_briefly(frame->source.function)
	                                     : frame->source.function;

	return frame->source.file ? arena_format("%s (%s:%u)", function,
	                                         basename(frame->source.file), frame->source.line)
	                          : function;
}

/* Several call sites often share their innermost frames, so a row names the callers too. */
static void write_site(FILE *out, const struct trial *trial)
{
	struct frames frames;

	call_site_frames(trial->site, &frames);

	struct frame_list stack = frames_copy_program(&frames, NULL);

	html_print(out, "<tr><th scope=\"row\"><b>%s</b>%s%s <span>", call_site_verb(trial->site),
	           trial->site->verb || trial->site->place ? "" : ", its WRs",
	           trial->first ? ", after a fault" : "");
	for (unsigned i = 0; i < min_u32(stack.count, 3); i++)
		html_print(out, "%s%s", i ? " \u2190 " : "", name_briefly(&stack.at[i]));
	html_print(out, "</span>");
}

static void write_row(const struct map *map, const struct row *row)
{
	struct cell cells[FAULT_KIND_COUNT] = { 0 };

	for (unsigned i = 0; i < row->count; i++)
		count_trial(map, &cells[row->trials[i]->recipe->kind], row->trials[i]);
	write_site(map->out, row->trials[0]);
	for (unsigned kind = 0; kind < FAULT_KIND_COUNT; kind++) {
		if (map->summary->kinds[kind].planned)
			write_cell(map, "td", fault_kinds[kind].name, &cells[kind]);
	}
	html_print(map->out, "\n");
}

static uint64_t process_role(const struct process_report *process)
{
	return process->has_varying_arguments ? process->loose_role : process->role;
}

static const struct process_report *process_of(const struct row *row)
{
	return row->trials[0]->site->process;
}

static void write_rows(const struct map *map, uint64_t role, bool has_finding)
{
	for (const struct row *row = map->rows; row < map->rows + map->row_count; row++) {
		if (process_role(process_of(row)) == role && row->has_finding == has_finding)
			write_row(map, row);
	}
}

static bool is_of_guest(const struct map *map)
{
	return map->summary->exploration->config.guest;
}

/* Of each process, the call sites with a finding come first. */
static void write_processes(const struct map *map)
{
	struct hash_set roles = { 0 };

	for (const struct row *first = map->rows; first < map->rows + map->row_count; first++) {
		const struct process_report *process = process_of(first);
		uint64_t role = process_role(process);

		if (!hash_set_add(&roles, role))
			continue;
		html_print(map->out,
		           "<tbody>\n<tr class=\"process\"><th scope=\"rowgroup\" "
		           "colspan=\"%u\"><div>%s <code>%s</code></div>\n",
		           map->column_count + 1,
		           is_of_guest(map) ? "Guest" : arena_format("Process %u", roles.count),
		           process->command_line);
		write_rows(map, role, true);
		write_rows(map, role, false);
		html_print(map->out, "</tbody>\n");
	}
}

static void write_legend(FILE *out)
{
	static const struct mark *const marks[] = { &survived, &partly, &noted, &unreached };

	html_print(out,
	           "<ul class=\"legend marks\">\n<li><b class=\"number\">n</b> met finding n\n");
	for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
		html_print(out, "<li><span class=\"%s\">%s</span> %s\n", marks[i]->name,
		           marks[i]->sign, marks[i]->meaning);
	html_print(out, "<li>Blank: not planned there\n</ul>\n");
}

static void write_table(const struct map *map)
{
	html_print(map->out,
	           "<details%s><summary>%u %s%s against %u kind%s of fault</summary>\n"
	           "<div class=\"scroll\" tabindex=\"0\" role=\"group\" aria-label=\"The map\">"
	           "<table>\n<thead><tr><th scope=\"col\">%s",
	           map->row_count <= MAX_ROWS_UNFOLDED ? " open" : "", map->row_count,
	           is_of_guest(map) ? "place" : "call site", plural(map->row_count),
	           map->column_count, plural(map->column_count),
	           is_of_guest(map) ? "Place" : "Call site");
	for (unsigned kind = 0; kind < FAULT_KIND_COUNT; kind++) {
		if (map->summary->kinds[kind].planned)
			html_print(map->out, "<th scope=\"col\"><span>%s</span>",
			           fault_kinds[kind].name);
	}
	html_print(map->out, "</thead>\n");
	write_processes(map);
	html_print(map->out, "</table></div></details>\n");
}

static void write_siteless_runs(const struct map *map, const char *name, const struct cell *cell)
{
	if (!cell->planned)
		return;
	html_print(map->out, "<li>");
	write_cell(map, "span", name, cell);
	html_print(map->out, "</span> %s, %u run%s\n", name, cell->planned, plural(cell->planned));
}

static void add_to_rows(struct map *map, struct trial *const *trial)
{
	if (!map->row_count || trial[-1]->site != (*trial)->site)
		ARENA_APPEND(map->rows, map->row_count, (struct row){ .trials = trial });
	map->rows[map->row_count - 1].count++;
	map->rows[map->row_count - 1].has_finding |= (*trial)->finding != NULL;
}

void page_write_map(FILE *out, const struct summary *summary)
{
	const struct plan *plan = &summary->exploration->plan;
	struct map map = { .out = out, .summary = summary };
	struct cell seeds = { 0 }, second_device = { 0 }, given = { 0 };

	if (!plan->count)
		return;
	for (unsigned i = 0; i < plan->count; i++) {
		const struct trial *trial = plan->trials[i];

		if (!trial->recipe)
			count_trial(&map,
			            trial->seed                ? &seeds
			            : trial->has_second_device ? &second_device
			                                       : &given,
			            trial);
		else
			add_to_rows(&map, &plan->trials[i]);
	}
	for (unsigned kind = 0; kind < FAULT_KIND_COUNT; kind++)
		map.column_count += summary->kinds[kind].planned > 0;
	html_print(out, "<section class=\"map\">\n<h2>What was tried</h2>\n");
	write_legend(out);
	if (map.row_count)
		write_table(&map);
	html_print(out, "<ul class=\"others marks\">\n");
	write_siteless_runs(&map, "--strict with other seeds", &seeds);
	write_siteless_runs(&map, "A second device", &second_device);
	write_siteless_runs(&map, "The rules of --replay", &given);
	html_print(out, "</ul>\n</section>\n");
}
