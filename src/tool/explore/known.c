/* The file of --known: an id at the start of each line, or the JSON of an earlier exploration. */
#include "tool/explore/known.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <stdio.h>

#include "tool/common/memory.h"
#include "tool/explore/outcome.h"

#define SPACES " \t\r"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
	MAX_FILE = 64 << 20,
};

static bool is_id(const char *word)
{
	static const char digits[] = "0123456789abcdef";
	enum observation_type type = observation_type_of_id(word);

	if (type == OBSERVATION_TYPE_COUNT || !observation_types[type].can_be_finding)
		return false;

	const char *group = strchr(word, '-') + 1;

	if (strspn(group, digits) != ID_DIGITS)
		return false;

	const char *suffix = group + ID_DIGITS;

	return !*suffix || (*suffix == '-' && strspn(suffix + 1, digits) == ID_SUFFIX_DIGITS &&
	                    !suffix[1 + ID_SUFFIX_DIGITS]);
}

static bool accepts(const char *known_id, const char *id)
{
	size_t length = strlen(known_id);

	return strncmp(known_id, id, length) == 0 && (!id[length] || id[length] == '-');
}

bool known_id_accepts(const char *known_id, const struct observation *finding)
{
	return accepts(known_id, finding->id) ||
	       (finding->former_id && accepts(known_id, finding->former_id));
}

static const char *find_id(const struct known_ids *known, const char *id)
{
	const char *found = NULL;

	for (unsigned i = 0; i < known->count; i++) {
		if (strcmp(known->at[i], id) == 0 || (!found && accepts(known->at[i], id)))
			found = known->at[i];
	}
	return found;
}

const char *known_find(const struct known_ids *known, const struct observation *finding)
{
	const char *found = find_id(known, finding->id);

	return found || !finding->former_id ? found : find_id(known, finding->former_id);
}

static void add_id(struct known_ids *known, const char *id)
{
	const char *found = find_id(known, id);

	if (!found || strcmp(found, id) != 0)
		ARENA_APPEND(known->at, known->count, arena_text(id));
}

/* A line ends in LF, CR LF or CR. */
static char *next_line(char **rest)
{
	char *end = *rest ? strpbrk(*rest, "\r\n") : NULL;
	bool has_pair = end && end[0] == '\r' && end[1] == '\n';
	char *line = strsep(rest, "\r\n");

	if (has_pair)
		++*rest;
	return line;
}

static int read_lines(const char *path, char *text, struct known_ids *known)
{
	unsigned number = 0;

	for (char *line; (line = next_line(&text));) {
		char *word = line + strspn(line, SPACES);

		number++;
		word[strcspn(word, SPACES "#:")] = '\0';
		for (char *letter = word; *letter; letter++)
			*letter = (char)tolower((unsigned char)*letter);
		if (is_id(word)) {
			add_id(known, word);
		} else if (*word) {
			log_line("%s:%u: '%.64s' is not a finding's id, such as hang-1a2b3c4d",
			         path, number, word);
			return EINVAL;
		}
	}
	return 0;
}

static int read_document(const char *path, const char *text, struct known_ids *known)
{
	json_error_t why;
	json_t *document = json_loads(text, 0, &why);
	json_t *findings = json_object_get(document, "findings");
	int error = json_is_array(findings) ? 0 : EINVAL;

	if (!document)
		log_line("%s:%d: %s", path, why.line, why.text);
	else if (error)
		log_line("%s has no list of findings", path);
	for (size_t i = 0; i < json_array_size(findings); i++) {
		const char *id =
			json_string_value(json_object_get(json_array_get(findings, i), "id"));

		if (id && is_id(id))
			add_id(known, id);
	}
	json_decref(document);
	return error;
}

int known_read(const char *path, struct known_ids *known)
{
	FILE *in = fopen(path, "re");
	char *all = memory_or_exit(malloc(MAX_FILE + 1));
	size_t length = in ? fread(all, 1, MAX_FILE, in) : 0;
	int error = !in || ferror(in) ? errno : length == MAX_FILE ? EFBIG : 0;

	all[length] = '\0';

	char *text = all + (strncmp(all, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0);

	if (error) {
		log_line("cannot read %s: %s", path, strerror(error));
	} else if (strlen(all) != length) {
		log_line("%s is not text in UTF-8", path);
		error = EINVAL;
	} else if (text[strspn(text, SPACES "\n")] == '{') {
		error = read_document(path, text, known);
	} else {
		error = read_lines(path, text, known);
	}
	if (in)
		(void)fclose(in);
	free(all);
	return error;
}
