/* Writes a timeline as JSON, and reads it back from a state file. */
#include "tool/explore/report/timeline_json.h"

#include "tool/common/json.h"
#include "tool/explore/arena.h"

json_t *timeline_to_json(const struct timeline *timeline)
{
	json_t *lanes = json_array();
	json_t *rows = json_array();

	for (unsigned i = 0; i < timeline->lane_count; i++) {
		const struct timeline_lane *lane = &timeline->lanes[i];

		json_array_append_new(
			lanes,
			json_pack("{so si ss? so}", "program", json_of_text(lane->program), "pid",
		                  lane->pid, "queue", lane->queue, "peer_qp",
		                  lane->peer_qpn ? json_integer(lane->peer_qpn) : json_null()));
	}
	for (unsigned i = 0; i < timeline->row_count; i++) {
		const struct timeline_row *row = &timeline->rows[i];

		json_array_append_new(
			rows, json_pack("{ss si so so}", "kind", row_kind_names[row->kind], "lane",
		                        row->lane, "time_ns",
		                        row->has_time ? json_integer(row->time_ns) : json_null(),
		                        "text", json_of_text(row->text)));
	}
	return json_pack("{so so si}", "lanes", lanes, "rows", rows, "processes_omitted",
	                 timeline->processes_omitted);
}

static bool read_lane(json_t *object, struct timeline *timeline)
{
	struct timeline_lane lane = {
		.queue = arena_text(json_string_value(json_object_get(object, "queue"))),
		.peer_qpn = (uint32_t)json_integer_value(json_object_get(object, "peer_qp")),
	};

	if (json_unpack(object, "{ss si}", "program", &lane.program, "pid", &lane.pid))
		return false;
	lane.program = arena_text(lane.program);
	ARENA_APPEND(timeline->lanes, timeline->lane_count, lane);
	return !timeline->lanes[0].queue;
}

static bool read_row(json_t *object, struct timeline *timeline)
{
	json_t *time = json_object_get(object, "time_ns");
	struct timeline_row row = { .has_time = json_is_integer(time),
		                    .time_ns = json_integer_value(time) };
	const char *kind;

	if (json_unpack(object, "{ss si ss}", "kind", &kind, "lane", &row.lane, "text", &row.text))
		return false;
	while (row.kind < ROW_KIND_COUNT && strcmp(kind, row_kind_names[row.kind]) != 0)
		row.kind++;
	row.text = arena_text(row.text);
	ARENA_APPEND(timeline->rows, timeline->row_count, row);
	return row.kind < ROW_KIND_COUNT && row.lane < timeline->lane_count;
}

const struct timeline *timeline_from_json(json_t *object)
{
	struct timeline timeline = {
		.processes_omitted =
			(unsigned)json_integer_value(json_object_get(object, "processes_omitted")),
	};
	json_t *item;
	size_t index;

	json_array_foreach(json_object_get(object, "lanes"), index, item) {
		if (!read_lane(item, &timeline))
			return NULL;
	}
	json_array_foreach(json_object_get(object, "rows"), index, item) {
		if (!read_row(item, &timeline))
			return NULL;
	}
	return timeline.row_count ? arena_copy(&timeline, sizeof(timeline)) : NULL;
}
