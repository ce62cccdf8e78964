/* The file of --known: an id at the start of each line, or the JSON of an earlier exploration. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#include "tool/common/memory.h"
#include "tool/explore/exploration.h"

#define SPACES " \t\r"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
	ID_DIGITS = 8,
	MAX_FILE = 64 << 20,
};

static bool is_id(const char *word)
{
	const char *dash = strchr(word, '-');

	return dash && strlen(dash + 1) == ID_DIGITS &&
	       strspn(dash + 1, "0123456789abcdef") == ID_DIGITS &&
	       (strncmp(word, "hang-", 5) == 0 || strncmp(word, "crash-", 6) == 0 ||
	        strncmp(word, "leak-", 5) == 0);
}

static int read_lines(const char *path, char *text, json_t *known)
{
	unsigned number = 0;

	for (char *line; (line = strsep(&text, "\n"));) {
		char *word = line + strspn(line, SPACES);

		number++;
		word[strcspn(word, SPACES "#:")] = '\0';
		for (char *letter = word; *letter; letter++)
			*letter = (char)tolower((unsigned char)*letter);
		if (is_id(word)) {
			put(known, word, json_true());
		} else if (*word) {
			log_line("%s:%u: '%.64s' is not a finding's id, such as hang-1a2b3c4d",
			         path, number, word);
			return EINVAL;
		}
	}
	return 0;
}

static int read_document(const char *path, const char *text, json_t *known)
{
	json_error_t why;
	json_t *document = json_loads(text, 0, &why);
	json_t *findings = json_object_get(document, "findings");
	int error = json_is_array(findings) ? 0 : EINVAL;

	if (!document)
		log_line("%s:%d: %s", path, why.line, why.text);
	else if (error)
		log_line("%s has no list of findings", path);
	for_each_item(finding, findings)
		put(known, text_of(finding, "id"), json_true());
	json_decref(document);
	return error;
}

int known_read(const char *path, json_t *known)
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
