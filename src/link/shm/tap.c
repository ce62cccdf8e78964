/* Records the packets of a shared-memory link in the capture file. */
#include "link/shm/tap.h"

#include <errno.h>
#include <stdlib.h>

#include "link/capture.h"
#include "link/shm/private.h"
#include "os/handover.h"

/*
 * Skips packets that are recorded elsewhere: remote ones at the socket, and by the sender if it
 * writes the same file.
 */
static void tap(struct link *link, const struct link_tapped_packet *tapped)
{
	struct route route = { .source = *tapped->source,
		               .destination = *tapped->destination,
		               .source_port = ROCE_PORT,
		               .traffic_class = tapped->ip_fields.traffic_class,
		               .hop_limit = ip_fields_hop_limit(tapped->ip_fields) };
	struct frame frame;

	if (tapped->path->is_remote ||
	    (tapped->is_inbound &&
	     shm_peer_of(tapped->path)->slot->capture_id == link->capture->file_id))
		return;
	wire_encode(tapped->packet, tapped->payload, &frame);
	if (frame.payload_bytes <= WIRE_MAX_PAYLOAD)
		capture_frame(link->capture, &route, &frame);
}

int link_tap_open(struct link *link, const char *pattern)
{
	struct capture *capture = malloc(sizeof(*capture));
	int error = capture ? capture_open(capture, pattern) : ENOMEM;

	if (error) {
		free(capture);
		return error;
	}
	shm_link_of(link)->member.slot->capture_id = capture->file_id;
	link->capture = capture;
	link->tap = tap;
	return 0;
}

void link_tap_close(struct link *link)
{
	if (!link->capture)
		return;
	capture_close(link->capture);
	free(link->capture);
	link->capture = NULL;
	link->tap = NULL;
}

void link_tap_disown(struct link *link)
{
	if (link->capture)
		close_unless_handover_pending(link->capture->fd);
}
