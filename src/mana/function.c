/* Creates, resets and destroys the function, and holds its lock. See mana.h and backend.h. */
#include "mana/function.h"

#include <errno.h>
#include <stdlib.h>

#include "fault/points.h"
#include "util/lock.h"

struct device_spec mana_device_spec(const struct device_spec *device)
{
	struct device_spec spec = *device;

	spec.serves_guest = true;
	spec.gid_count = MAX_GIDS;
	spec.given_gid_count = spec.entry_count = 0;
	memset(spec.gids, 0, sizeof(spec.gids));
	return spec;
}

int mana_create(struct mana_bus *bus, struct mana_backend *backend, struct mana **created)
{
	struct mana *mana = calloc(1, sizeof(*mana));
	int error = mana ? mana_ram_init(&mana->ram) : ENOMEM;

	if (error) {
		free(mana);
		return error;
	}
	lock_init(&mana->lock);
	mana->backend = backend;
	mana->pci.bus = bus;
	mana_pci_reset(&mana->pci);
	mana_objects_init(mana);
	mana_channel_init(&mana->channel);
	*created = mana;
	return 0;
}

void mana_destroy(struct mana *mana)
{
	mana_forget_guest(mana);
	id_table_destroy(&mana->qps_by_number, NULL);
	id_table_destroy(&mana->qps_by_private_cq, NULL);
	mana_ram_destroy(&mana->ram);
	free(mana);
}

int mana_open_device(struct mana *mana)
{
	struct mana_backend *backend = mana->backend;

	if (faults_conditions(backend->faults, backend->spec).dead)
		return REFUSAL(EIO, "a device-fatal rule is still in force");

	int error = backend->open_device(backend, &mana->hw);

	if (!error && (error = mana_events_start(mana)))
		mana_close_device(mana);
	return error;
}

void mana_close_device(struct mana *mana)
{
	if (mana->hw)
		mana->backend->close_device(mana->backend, mana->hw);
	mana->hw = NULL;
}

void mana_forget_guest(struct mana *mana)
{
	mana_channel_close(mana);
	mana_objects_clear(mana);
	mana_close_device(mana);
	mana->adapter = (struct mana_adapter){ 0 };
}

void mana_lock(struct mana *mana)
{
	pthread_mutex_lock(&mana->lock);
}

void mana_unlock(struct mana *mana)
{
	do
		mana_events_serve(mana);
	while (mana_channel_serve_next(mana));
	pthread_mutex_unlock(&mana->lock);
}

void mana_serve(struct mana *mana)
{
	mana_lock(mana);
	mana_unlock(mana);
}

void mana_sync(struct mana *mana)
{
	mana_lock(mana);
	mana_events_sync(mana);
	mana_unlock(mana);
}

int mana_set_ram(struct mana *mana, const struct mana_ram_range *ranges, unsigned count)
{
	mana_lock(mana);

	int error = mana_ram_replace(&mana->ram, ranges, count);

	mana_unlock(mana);
	return error;
}

void mana_reset(struct mana *mana)
{
	mana_lock(mana);
	mana_forget_guest(mana);
	mana_pci_reset(&mana->pci);
	mana_unlock(mana);
}
