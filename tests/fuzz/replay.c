/* Stands in for libFuzzer. Usage: NAME_fuzz FILE, which holds an input a line, in hexadecimal. */
#include <stdio.h>
#include <stdlib.h>

#include "input.h"

int main(int argc, char **argv)
{
	FILE *corpus = argc == 2 ? fopen(argv[1], "re") : NULL;
	unsigned inputs = 0;
	char *line = NULL;
	size_t room = 0;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	for (ssize_t length; corpus && (length = getline(&line, &room, corpus)) > 0; inputs++) {
		size_t size = (size_t)length / 2;

		for (size_t i = 0; i < size; i++)
			line[i] = (char)strtoul((char[]){ line[2 * i], line[2 * i + 1], 0 }, NULL,
			                        16);
		LLVMFuzzerTestOneInput((const uint8_t *)line, size);
	}
	free(line);
	if (corpus)
		(void)fclose(corpus);
	printf("%u inputs\n", inputs);
	return inputs == 0;
}
