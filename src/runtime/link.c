/* Opens and closes an engine's link. See link.h. */
#include "runtime/link.h"

#include "diag/stats.h"
#include "fabric/counter_file.h"
#include "fabric/folder.h"
#include "link/shm/shm.h"
#include "link/shm/tap.h"
#include "link/udp/udp.h"

void process_link_close(struct link *link)
{
	udp_link_detach(link);
	link_tap_close(link);
	counter_file_release_table(link->counter_table);
	shm_link_close(link);
}

static int take_counter_table(const struct device_spec *spec, struct link *link)
{
	char folder[PATH_MAX];
	int error = fabric_folder(settings_of_process()->fabric, folder);

	return error ? error
	             : counter_file_take_table(folder, port_key(spec->name, 1),
	                                       &link->counter_table);
}

int process_link_open(const struct device_spec *spec, struct link **link)
{
	const struct settings *settings = settings_of_process();
	struct udp_options options = { .address = spec->gids[0],
		                       .is_seeded = settings->has_seed,
		                       .exit_mads = settings->exit_mads };
	int error = shm_link_open(settings->fabric, spec->gids, spec->gid_count, link);

	if (error)
		return error;
	error = take_counter_table(spec, *link);
	if (!error && settings->pcap)
		error = link_tap_open(*link, settings->pcap);
	if (!error && spec->has_udp_link)
		error = udp_link_attach(*link, &options);
	if (error)
		process_link_close(*link);
	else
		shm_link_allow_placement(*link, settings->direct, &stats_header()->direct);
	return error;
}
