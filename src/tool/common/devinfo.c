/*
 * See devinfo.h. The reader looks for the labels that it knows, wherever a word begins, so it does
 * not mind indentation, line ends, prompts, quote marks or a prefix on each line.
 */
#include "tool/common/devinfo.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "os/text_file.h"
#include "tool/common/memory.h"
#include "util/base.h"

enum {
	MAX_TEXT = 4 << 20,
	WORD_SIZE = DEVICE_NAME_SIZE,
	MAX_PORT_NUMBER = 255,
};

struct reader {
	const char *text;
	const char *at;
	const char *label; /* of the value that is being read */
	struct devinfo_list *list;
	struct devinfo *device;    /* NULL before the first */
	struct devinfo_port *port; /* NULL outside a port, and in one that we have no room for */
	struct parse_error *why;
};

static const char *const number_labels[DEVINFO_NUMBER_COUNT] = {
	[DEVINFO_VENDOR] = "vendor_id",
	[DEVINFO_PART] = "vendor_part_id",
	[DEVINFO_PORT_COUNT] = "phys_port_cnt",
	[DEVINFO_FLAGS] = "device_cap_flags",
	[DEVINFO_EXTENDED_FLAGS] = "device_cap_flags_ex",
	[DEVINFO_GROUPS] = "max_mcast_grp",
	[DEVINFO_QPS_IN_GROUP] = "max_mcast_qp_attach",
};

static bool is_in_word(char letter)
{
	return isalnum((unsigned char)letter) || letter == '_';
}

static void skip_blanks(struct reader *reader)
{
	reader->at += strspn(reader->at, " \t");
}

/* Moves past `prefix`, and the blanks before it, if the text goes on with it. */
static bool skip(struct reader *reader, const char *prefix)
{
	const char *start = reader->at + strspn(reader->at, " \t");
	const char *end = text_after_prefix(start, prefix);

	if (end != start)
		reader->at = end;
	return end != start;
}

static bool skip_label(struct reader *reader, const char *label)
{
	const char *start = reader->at;

	reader->label = label;
	if (skip(reader, label) && skip(reader, ":"))
		return true;
	reader->at = start;
	return false;
}

/* Returns `word`, which is empty at the end of a line. */
static const char *read_word(struct reader *reader, char word[WORD_SIZE])
{
	size_t length = 0;

	skip_blanks(reader);
	while (is_in_word(reader->at[length]) ||
	       (reader->at[length] && strchr(".:-", reader->at[length])))
		length++;
	(void)snprintf(word, WORD_SIZE, "%.*s", (int)length, reader->at);
	reader->at += length;
	return word;
}

static int refuse_value(const struct reader *reader, const char *word, const char *expected)
{
	unsigned line = 1;

	for (const char *letter = reader->text; letter < reader->at; letter++)
		line += *letter == '\n';
	return parse_error(reader->why, "line %u: %s is '%s', which is not %s", line, reader->label,
	                   word, expected);
}

static int read_number(struct reader *reader, uint64_t *number)
{
	char word[WORD_SIZE];

	read_word(reader, word);
	/* ibv_devinfo prints most limits as signed, so one of 2^31 or more looks negative. */
	if (*word == '-' && text_to_number(word + 1, UINT32_MAX, number)) {
		*number = (uint32_t)(0 - *number);
		return 0;
	}
	/* Whoever edits 4092 into 4,092 must not get 4. */
	if (*reader->at == ',' && isdigit((unsigned char)reader->at[1]))
		return refuse_value(reader, word, "all of the number; take out the comma");
	if (text_to_number(word, UINT64_MAX, number) || text_to_hexadecimal(word, number))
		return 0;
	return refuse_value(reader, word, "a number");
}

static int read_device(struct reader *reader)
{
	APPEND(reader->list->at, reader->list->count, (struct devinfo){ 0 });
	reader->device = &reader->list->at[reader->list->count - 1];
	reader->port = NULL;
	read_word(reader, reader->device->name);
	return 0;
}

/* The first value counts, since tag matching has a max_sge too, and each port has its limits. */
static int read_device_number(struct reader *reader, unsigned which)
{
	struct devinfo *device = reader->device;

	if (device->has_number[which])
		return 0;
	device->has_number[which] = true;
	return read_number(reader, &device->numbers[which]);
}

/* Text around the output may have this label too, as in "port: 18515". */
static void read_port(struct reader *reader)
{
	struct devinfo *device = reader->device;
	char word[WORD_SIZE];
	uint64_t number;

	reader->port = NULL;
	if (!text_to_number(read_word(reader, word), MAX_PORT_NUMBER, &number) ||
	    device->port_count == MAX_PORTS ||
	    number <= (device->port_count ? device->ports[device->port_count - 1].number : 0))
		return;
	reader->port = &device->ports[device->port_count++];
	reader->port->number = (unsigned)number;
}

/* GID[  3]: ::ffff:192.0.2.1, RoCE v2. People mask addresses, so one may not parse. */
static int read_gid(struct reader *reader)
{
	struct devinfo_port *port = reader->port;
	struct devinfo_gid gid = { 0 };
	char word[WORD_SIZE];
	uint64_t index;

	reader->label = "the index of a GID";
	if (read_number(reader, &index))
		return EINVAL;
	if (!skip(reader, "]") || !skip(reader, ":"))
		return 0;
	if (inet_pton(AF_INET6, read_word(reader, word), &gid.address) != 1) {
		if (strncasecmp(word, "fe80:", strlen("fe80:")) == 0)
			gid.address = (struct gid){ { 0xfe, 0x80 } };
		else if (strcasestr(word, ":ffff:"))
			gid.address = (struct gid){ { [10] = 0xff, 0xff } };
		else
			gid.address = (struct gid){ { 0xfd } };
	}
	reader->at += strspn(reader->at, "*?:.xX0123456789");
	if (skip(reader, ",") && skip(reader, "RoCE"))
		gid.is_v1 = skip(reader, "v1") ? DEVINFO_YES : DEVINFO_NO;
	gid.index = (unsigned)index;
	if (index >= MAX_GID_KINDS || port->gid_count == MAX_GID_KINDS)
		port->has_more_gids = true;
	else if (!gid_equal(&gid.address, &(struct gid){ 0 }))
		port->gids[port->gid_count++] = gid;
	return 0;
}

static int read_in_port(struct reader *reader)
{
	struct devinfo_port *port = reader->port;
	char word[WORD_SIZE];

	if (skip_label(reader, "state")) {
		/* ibstat's output, which may follow, has "State: Down" too. */
		if (skip(reader, "PORT_"))
			port->is_down = !skip(reader, "ACTIVE");
	} else if (skip_label(reader, "active_mtu")) {
		/* A port that is down may print "invalid MTU". */
		if (!text_to_number(read_word(reader, word), UINT32_MAX, &port->mtu))
			port->mtu = 0;
	} else if (skip_label(reader, "link_layer")) {
		port->is_infiniband = skip(reader, "InfiniBand") || skip(reader, "IB");
	} else if (skip(reader, "GID[")) {
		return read_gid(reader);
	}
	return 0;
}

/* Reads one field, if one begins here. */
static int read_field(struct reader *reader)
{
	struct devinfo *device = reader->device;

	if (skip_label(reader, "hca_id"))
		return read_device(reader);
	if (!device)
		return 0;
	for (unsigned i = 0; i < DEVINFO_NUMBER_COUNT; i++)
		if (skip_label(reader, i < LIMIT_COUNT ? adapter_keys[i] : number_labels[i]))
			return read_device_number(reader, i);
	if (!device->transport[0] && skip_label(reader, "transport"))
		read_word(reader, device->transport);
	else if (skip_label(reader, "atomic_cap"))
		device->atomics = skip(reader, "ATOMIC_NONE") ? DEVINFO_NO : DEVINFO_YES;
	else if (skip_label(reader, "general_odp_caps"))
		device->odp = DEVINFO_NO;
	else if (skip(reader, "ODP_SUPPORT"))
		device->odp = DEVINFO_YES;
	else if (skip(reader, "completion_timestamp_mask not"))
		device->timestamps = DEVINFO_NO;
	else if (skip_label(reader, "timestamp_mask"))
		device->timestamps = DEVINFO_YES;
	else if (skip_label(reader, "device memory"))
		device->device_memory = DEVINFO_YES;
	else if (skip_label(reader, "port"))
		read_port(reader);
	else if (reader->port)
		return read_in_port(reader);
	return 0;
}

static int read_fields(struct reader *reader)
{
	while (*reader->at) {
		const char *start = reader->at;

		if (is_in_word(*start) && read_field(reader))
			return EINVAL;
		while (is_in_word(*reader->at))
			reader->at++;
		reader->at += reader->at == start;
	}
	if (!reader->list->count)
		return parse_error(
			reader->why,
			"it has no 'hca_id:', so it is not the output of ibv_devinfo -v");
	return 0;
}

/* A web page has these where the output had tabs. */
static void replace_no_break_spaces(char *text)
{
	static const char no_break_space[] = "\xc2\xa0";

	while ((text = strstr(text, no_break_space)))
		memset(text, ' ', strlen(no_break_space));
}

int devinfo_read(struct devinfo_list *list, const char *path, struct parse_error *why)
{
	char *text = memory_or_exit(calloc(MAX_TEXT + 1, 1));
	int error = text_file_read(path, text, MAX_TEXT,
	                           "it has more than 4 MiB, too much for ibv_devinfo -v", why);

	*list = (struct devinfo_list){ 0 };
	if (!error) {
		replace_no_break_spaces(text);
		error = read_fields(
			&(struct reader){ .text = text, .at = text, .list = list, .why = why });
	}
	free(text);
	return error;
}
