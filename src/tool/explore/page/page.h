/*
 * The parts of the page that --html writes. It is plain HTML and CSS, with no script, and it loads
 * nothing. Every text goes through html_print(), which escapes it.
 */
#pragma once

#include "tool/explore/report/summary.h"
#include "tool/explore/timeline/timeline.h"

/* The text of style.css, from a file that CMake generates. */
extern const char page_style[];

/*
 * Writes `markup` as it is, but for these:
 *
 *   %s  a string, which stays text in an element and in an attribute with double quotes
 *   %u  an unsigned
 *   %%  a percent sign
 */
__attribute__((format(printf, 2, 3))) void html_print(FILE *out, const char *markup, ...);

/* Whether a browser shows the text with just the bytes that it has. */
bool html_keeps_text(const char *text);

/* The number under which the page shows a finding, from 1; or 0 if there is none with that id. */
unsigned page_finding_number(const struct summary *summary, const char *id);

void page_write_map(FILE *out, const struct summary *summary);
void page_write_finding(FILE *out, const struct summary *summary, const struct finding *finding);
void page_write_timeline(FILE *out, const struct timeline *timeline);

/* Each frame unfolds to its source lines. Those of the innermost start out unfolded, if asked. */
void page_write_stack(FILE *out, const char *heading, const struct frame_list *frames,
                      bool is_unfolded);
